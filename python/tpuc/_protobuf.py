"""The two of XLA's protocol buffers that a PJRT plugin must handle, and that jaxlib has no class for."""

from __future__ import annotations

from collections.abc import Iterator

BYTES = 2
FIXED_SIZES = {1: 8, 5: 4}


def assigned_devices(assignment: bytes) -> tuple[int, list[int]]:
    """Of a `DeviceAssignmentProto`: the number of replicas, and the device of each replica's each partition."""
    partitions = [list(_numbers(_fields(partition, 1)[0])) for partition in _fields(assignment, 3)]
    return len(partitions[0]), [device for replica in zip(*partitions, strict=True) for device in replica]


def with_configuration(module: bytes) -> bytes:
    """An `HloModuleProtoWithConfig`. XLA needs the configuration to repeat the module's signature."""
    (signature,) = _fields(module, 4)
    return _field(1, module) + _field(2, _field(1, signature))


def _fields(message: bytes, wanted: int) -> list[bytes]:
    """The contents of each field with this number, which holds bytes."""
    found, at = [], 0
    while at < len(message):
        key, at = _number_at(message, at)
        number, kind = divmod(key, 8)
        if kind in FIXED_SIZES:
            at += FIXED_SIZES[kind]
            continue
        value, at = _number_at(message, at)
        if kind == BYTES:
            found += [message[at : at + value]] if number == wanted else []
            at += value
    return found


def _numbers(packed: bytes) -> Iterator[int]:
    at = 0
    while at < len(packed):
        number, at = _number_at(packed, at)
        yield number


def _number_at(message: bytes, at: int) -> tuple[int, int]:
    """Seven bits to a byte, lowest first. Also gives the position after it."""
    number, shift = 0, 0
    while message[at] >= 128:
        number, shift, at = number | (message[at] - 128) << shift, shift + 7, at + 1
    return number | message[at] << shift, at + 1


def _field(number: int, contents: bytes) -> bytes:
    head, length = bytearray([number * 8 + BYTES]), len(contents)
    while length >= 128:
        head.append(128 + length % 128)
        length //= 128
    return bytes([*head, length]) + contents

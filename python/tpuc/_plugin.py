"""The `tpuc` platform of JAX. JAX calls `initialize` when it first looks for devices.

The plugin itself is in Rust. It asks the `Host` here for the devices, and to compile, as only jaxlib reads StableHLO.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpuc import _callbacks, _export, _jax_internals, _native, _placement, _protobuf, _stablehlo
from tpuc._machine import Machine
from tpuc._program import Source
from tpuc._recording import Listener

PLATFORM = "tpuc"
# JAX keeps what it has compiled. This is for the same program on another device, or after JAX has forgotten it.
MOST_KEPT_PROGRAMS = 256
LONGEST_KEPT_TEXT = 1 << 18


@dataclass(frozen=True)
class Plan:
    """What the plugin runs. `Compiled` in `pjrt/src/executable.rs` says what each field is."""

    name: str
    program: _native.Program
    callbacks: _native.Callbacks | None
    listener: Listener
    replicas: int
    devices: list[int]
    places: list[int]
    donated: list[int]
    tokens: list[int]
    assignment: bytes
    module: bytes
    parameter_shardings: list[bytes]
    result_shardings: list[bytes]


@dataclass(frozen=True)
class Built:
    program: _native.Program
    callbacks: _native.Callbacks | None
    listener: Listener
    places: list[int]


class Host:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._build_once = functools.lru_cache(MOST_KEPT_PROGRAMS)(self._build)

    def machine(self) -> Machine:
        return self._machine

    def compile(self, code: bytes, serialized_options: bytes) -> Plan:
        module, options = _jax_internals.read_mlir(code), _jax_internals.compile_options(serialized_options)
        assignment = options.device_assignment.serialize()
        replicas, devices = _protobuf.assigned_devices(assignment)
        converted, donated = _stablehlo.convert(module, options), _stablehlo.donated(module)
        name = converted.hlo.split(",", 1)[0].removeprefix("HloModule ")
        build = self._build_once if len(converted.hlo) <= LONGEST_KEPT_TEXT else self._build
        # All devices are alike, so one program serves each on its own.
        built = build(converted.hlo, name, tuple(devices) if len(devices) > 1 else (0,), tuple(donated))
        return Plan(
            name=name,
            program=built.program,
            callbacks=built.callbacks,
            listener=built.listener,
            replicas=replicas,
            devices=devices,
            places=built.places,
            donated=donated,
            tokens=_stablehlo.token_results(module),
            assignment=assignment,
            module=_protobuf.with_configuration(converted.module.as_serialized_hlo_module_proto()),
            parameter_shardings=[each.to_proto().SerializeToString() for each in converted.parameters],
            result_shardings=[each.to_proto().SerializeToString() for each in converted.results],
        )

    def _build(self, hlo: str, name: str, devices: Sequence[int], donated: Sequence[int]) -> Built:
        settings, places = self._machine.part_for(devices)
        module = _export.parse(hlo, name)
        module = module.donating(donated) if donated else module
        module = module.placed(places) if len(places) > 1 else module
        try:
            program = Source(module, settings).compile()
        except _native.Error as error:
            # Scripts look for these words, to try a smaller batch.
            if "of HBM, padding included" in str(error):
                raise MemoryError(f"Out of memory: {error}") from error
            raise
        return Built(program, _callbacks.of(module), Listener(), places)


def initialize() -> None:
    """Changes nothing unless the platform has been asked for."""
    import jax

    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM not in platforms:
        return
    # Callbacks get their arrays on the CPU.
    if "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
    try:
        machine = Machine.of_the_environment()
        _jax_internals.lower_as_a_tpu(PLATFORM, _callbacks.register)
        if "tpu" not in platforms:
            _jax_internals.answer_to("tpu", PLATFORM)
        _jax_internals.wrap_mesh_layout(machine.device_kind, _lay_out_mesh)
        _jax_internals.register_platform(PLATFORM, _native.pjrt_api(Host(machine), _jax_internals.stablehlo_version()))
    except _native.Error as error:
        _jax_internals.register_failure(PLATFORM, error)


def _lay_out_mesh(for_others: Callable[..., Any], shape: Sequence[int], devices: Sequence[Any], **options: bool) -> Any:
    """JAX lays a mesh along the torus only for the platform `tpu`."""
    if devices[0].platform != PLATFORM:
        return for_others(shape, devices, **options)
    positions = _placement.lay_out(shape, devices, devices[0].device_kind, **options)
    return np.reshape(np.asarray(devices), shape) if positions is None else np.asarray(devices)[positions]

"""From StableHLO to the HLO of one device. XLA's own passes partition it, and write out QR and `eigh`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from tpuc import _jax_internals, _mosaic
from tpuc._native import Error

PARTITIONER = ("pre-spmd-partitioner", "spmd-partitioner", "spmd-cleanup", "sharding-removal")
EXPANDERS = ("qr_expander", "eigh_expander")
EXPANDED = re.compile(r'custom_call_target="(Qr|ProductOfElementaryHouseholderReflectors|Eigh)"')
BYTECODE_MAGIC = b"ML\xefR"
KERNEL_IN_HLO = b'custom_call_target="tpu_custom_call"'


@dataclass(frozen=True)
class Converted:
    hlo: str
    # XLA's `HloModule`, and if that is partitioned the `HloSharding` of each parameter and result.
    module: Any
    parameters: list[Any]
    results: list[Any]


def convert(module: Any, options: Any = None) -> Converted:
    """`options` are those with which JAX wants it compiled."""
    replicas, partitions = _count(module, "mhlo.num_replicas"), partition_count(module)
    if partitions == 1:
        converted = _jax_internals.convert(module)
        if not EXPANDED.search(hlo := _text(converted)):
            return Converted(_with_counts(hlo, replicas, 1), converted, [], [])
    converted = _jax_internals.run_passes(module, PARTITIONER + EXPANDERS, replicas, partitions, options)
    parameters, results = _jax_internals.shardings(converted) if partitions > 1 else ([], [])
    return Converted(_with_counts(_text(converted), replicas, partitions), converted, parameters, results)


def unpartitioned_hlo(module: Any) -> str:
    """The whole program, with its shardings."""
    return _text(_jax_internals.convert(module))


def _text(converted: Any) -> str:
    return _mosaic.with_kernels_as_text(_jax_internals.hlo_text(converted))


def _with_counts(hlo: str, replicas: int, partitions: int) -> str:
    header, body = hlo.split("\n", 1)
    for name, count in (("replica_count", replicas), ("num_partitions", partitions)):
        if count > 1 and f"{name}=" not in header:
            header += f", {name}={count}"
    return f"{header}\n{body}"


def _count(module: Any, name: str) -> int:
    attributes = module.operation.attributes
    return int(attributes[name].value) if name in attributes else 1


def partition_count(module: Any) -> int:
    """JAX counts 1 where only a `shard_map` within the function names an abstract mesh."""
    return max([_count(module, "mhlo.num_partitions"), *map(math.prod, _meshes(module))])


def _meshes(module: Any) -> list[list[int]]:
    meshes = (operation for operation in module.body.operations if operation.operation.name == "sdy.mesh")
    return [[int(size) for size in re.findall(r'"=(\d+)', str(mesh.attributes["mesh"]))] for mesh in meshes]


def mesh_shape(module: Any) -> list[int]:
    """Of the first mesh that has all the devices."""
    devices = partition_count(module)
    return next((sizes for sizes in _meshes(module) if math.prod(sizes) == devices), [devices])


def _main(module: Any) -> Any:
    functions = (operation for operation in module.body.operations if operation.operation.name == "func.func")
    main = next((function for function in functions if function.attributes["sym_name"].value == "main"), None)
    if main is None:
        raise Error("the module has no function called `main`")
    return main


def _parameters_marked(module: Any, *marks: str) -> list[int]:
    attributes = _main(module).attributes
    each = attributes["arg_attrs"] if "arg_attrs" in attributes else ()  # noqa: SIM401
    return [number for number, own in enumerate(each) if any(mark in own for mark in marks)]


def donated(module: Any) -> list[int]:
    return _parameters_marked(module, "tf.aliasing_output", "jax.buffer_donor")


def token_results(module: Any) -> list[int]:
    results = _main(module).attributes["function_type"].value.results
    return [number for number, result in enumerate(results) if str(result) == "!stablehlo.token"]


def to_hlo(code: bytes) -> str:
    """Takes MLIR text, bytecode, or what `Exported.serialize` writes. In HLO, it rewrites the Pallas kernels."""
    if KERNEL_IN_HLO in code:
        return _mosaic.with_kernels_as_text(code.decode())
    if code.find(BYTECODE_MAGIC) > 0:
        code = _deserialized(code).mlir_module_serialized
    module = _jax_internals.read_mlir(code)
    if "?" in str(_main(module).attributes["function_type"]):
        raise Error("dynamic shapes are not supported\nhelp: export with fixed sizes")
    if _parameters_marked(module, "jax.global_constant"):
        raise Error('this was exported for several platforms\nhelp: export it with platforms=["tpu"]')
    return convert(module).hlo


def _deserialized(code: bytes) -> Any:
    try:
        from jax import export

        return export.deserialize(bytearray(code))
    except ImportError as error:
        raise Error(f"a file from `jax.export` needs JAX and flatbuffers: {error}") from error
    # A damaged flat buffer can raise anything.
    except Exception as error:
        raise Error(f"this holds MLIR bytecode, but `jax.export` cannot read it: {error!r}") from error

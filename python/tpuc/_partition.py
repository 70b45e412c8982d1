"""A sharded function as the program of one device. XLA's own partitioner does the work, through private interfaces.

jaxlib runs its passes only while it compiles for a back end. So a CPU client of our own compiles the module with
nearly all passes off, and a hook takes the result and ends the compilation before any CPU code is made.
"""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import functools
import re
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpuc._native import Error

PASSES = ("pre-spmd-partitioner", "spmd-partitioner", "spmd-cleanup", "sharding-removal", "HLO passes after scheduling")
# The hook sees every compilation for the CPU, and knows ours by this start of the module's name.
PREFIX = "tpuc_partitions_"

_lock = threading.Lock()
_caught: list[bytes] = []


@dataclass(frozen=True)
class Partitioned:
    hlo: str
    # XLA's `HloSharding`s.
    parameters: list[Any]
    results: list[Any]


def device_count(lowered: Any) -> int:
    attributes = lowered.compiler_ir().operation.attributes
    return int(attributes["mhlo.num_partitions"].value)


def mesh_shape(lowered: Any) -> list[int]:
    """Of the first mesh that has all the devices."""
    devices = device_count(lowered)
    for operation in lowered.compiler_ir().body.operations:
        if operation.operation.name == "sdy.mesh":
            sizes = [int(size) for size in re.findall(r'"=(\d+)', str(operation.attributes["mesh"]))]
            if np.prod(sizes) == devices:
                return sizes
    return [devices]


def partition(lowered: Any) -> Partitioned:
    try:
        from jax._src.lib import xla_client
        from jaxlib import _hlo

        with _lock:
            module = _hlo.HloModule.from_serialized_hlo_module_proto(_partitioned_proto(lowered))
    except (ImportError, AttributeError) as error:
        raise Error(f"this version of JAX has moved its partitioner; 0.10.2 and 0.12.1 work: {error}") from error
    style = _hlo.HloPrintOptions()
    style.print_large_constants = True
    header, body = module.to_string(style).split("\n", 1)
    if "num_partitions=" not in header:
        header += f", num_partitions={device_count(lowered)}"
    output = module.spmd_output_sharding
    results = output.tuple_shardings if output.type == xla_client.OpSharding.Type.TUPLE else [output]
    return Partitioned(
        hlo=f"{header.replace(PREFIX, '', 1)}\n{body}",
        parameters=[xla_client.HloSharding.from_proto(each) for each in module.spmd_parameters_shardings or ()],
        results=[xla_client.HloSharding.from_proto(each) for each in results],
    )


def _partitioned_proto(lowered: Any) -> bytes:
    import jax
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client

    devices = device_count(lowered)
    client = _client(devices)
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(mlir.module_to_bytecode(lowered.compiler_ir()))
        attributes = module.operation.attributes
        attributes["sym_name"] = mlir.ir.StringAttr.get(PREFIX + mlir.ir.StringAttr(attributes["sym_name"]).value[:64])
        try:
            client.compile_and_load(module, xla_client.DeviceList(tuple(client.devices())), _options(devices))
        except jax.errors.JaxRuntimeError as error:
            if not _caught:
                raise Error(f"XLA cannot partition this function: {error}") from error
    return _caught.pop()


def _options(devices: int) -> Any:
    from jax._src.compiler import get_compile_options

    options = get_compile_options(num_replicas=1, num_partitions=devices, device_assignment=np.arange(devices)[None])
    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = True
    # As in JAX, the partitioner chooses the shardings that the user has left open.
    build.allow_spmd_sharding_propagation_to_parameters = [True]
    build.allow_spmd_sharding_propagation_to_output = [True]
    build.debug_options.xla_enable_hlo_passes_only = ",".join(PASSES)
    return options


# Each of a client's devices has threads, so only the last is kept.
@functools.lru_cache(maxsize=1)
def _client(devices: int) -> Any:
    from jax._src.lib import xla_client

    _register_hook()
    return xla_client.make_cpu_client(asynchronous=False, num_devices=devices)


@functools.cache
def _register_hook() -> None:
    from jax.extend import xla

    def catch(proto: bytes) -> None:
        if PREFIX.encode() in proto[:128]:
            _caught.append(proto)
            raise InterruptedError("tpuc has taken the partitioned module")

    xla.register_hlo_module_transformation(catch, name=PREFIX, platforms="cpu", stage=xla.PipelineStage.POST_SCHEDULER)

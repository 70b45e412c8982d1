"""All that tpuc takes from JAX's private interfaces, in thin wrappers. No other module imports any of them."""

# mypy: disable-error-code="attr-defined,no-untyped-call,assignment"

from __future__ import annotations

import contextlib
import copy
import ctypes
import dataclasses
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tpuc._native import Error

TESTED_VERSIONS = "0.10.2 and 0.12.1"
# JAX keeps the innermost 10 by default, and those may all be a library's.
MOST_FRAMES = 100
CAPSULE_NAME = b"pjrt_c_api"
# The hook sees every compilation for the CPU, and knows ours by this start of the module's name.
MARK = "tpuc_takes_"
# The hook comes after XLA's scheduler, which ends the process if two loops or branches share a computation.
UP_TO_THE_HOOK = ("flatten-call-graph", "HLO passes after scheduling")
SMALL_MODULE_BYTES = 1 << 16
MODULES_PER_CONTEXT = 64

_modules_read = itertools.count()
_reading_lock = threading.Lock()
_passes_lock = threading.Lock()
_taken: list[bytes] = []


@contextlib.contextmanager
def _private() -> Iterator[None]:
    try:
        import jax
    except ImportError as error:
        raise Error("this needs JAX: `pip install jax`") from error
    try:
        yield
    except (ImportError, AttributeError) as error:
        problem = f"JAX {jax.__version__} has changed a private interface that tpuc needs"
        raise Error(f"{problem}; {TESTED_VERSIONS} work. The cause: {error}") from error


# The platform


@_private()
def register_platform(name: str, api_address: int) -> None:
    from jax._src import xla_bridge

    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(api_address, CAPSULE_NAME, None)
    xla_bridge._nonexperimental_plugins.add(name)
    xla_bridge.register_plugin(name, c_api=capsule)


@_private()
def answer_to(alias: str, platform: str) -> None:
    """Lets a script find the platform's devices under another name."""
    from jax._src import xla_bridge

    find = xla_bridge._get_backend_uncached
    xla_bridge._get_backend_uncached = lambda wanted=None: find(platform if wanted == alias else wanted)


@_private()
def register_failure(name: str, error: Exception) -> None:
    """JAX only logs what a plugin raises while it is discovered, but passes on what its client raises."""
    from jax._src import xla_bridge

    def fail() -> None:
        raise error

    xla_bridge.register_backend_factory(name, fail, fail_quietly=False)


@_private()
def lower_as_a_tpu(platform: str, register_callback: Callable[[Any], int]) -> None:
    """Whatever is lowered or exported for this platform is from now on lowered for a TPU, with our own rules."""
    from jax._src.export import _export
    from jax._src.interpreters import mlir

    number_callbacks(register_callback)
    lower, default_platform = mlir.lower_jaxpr_to_module, _export.default_export_platform

    @functools.wraps(lower)
    def lower_ours(*args: Any, **options: Any) -> Any:
        if tuple(options["platforms"]) != (platform,):
            return lower(*args, **options)
        options |= {"platforms": ("tpu",), "lowering_parameters": _with_our_rules(options["lowering_parameters"])}
        with _keeping_python_lines():
            return lower(*args, **options)

    mlir.lower_jaxpr_to_module = lower_ours
    mlir._platforms_with_donation.append(platform)
    _export.default_export_platform = lambda: "tpu" if default_platform() == platform else default_platform()


@_private()
def wrap_mesh_layout(device_kind: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is called first with JAX's own handler for this kind of chip, and may return None as that may."""
    from jax._src.mesh_utils import device_kind_handler_dict as handlers

    handlers[device_kind] = functools.partial(wrapper, handlers.get(device_kind, lambda *_, **__: None))


@_private()
def stablehlo_version() -> list[int]:
    from jax._src.lib.mlir.dialects import hlo

    return [int(part) for part in hlo.get_current_version().split(".")]


@_private()
def compile_options(serialized: bytes) -> Any:
    from jax._src.lib import xla_client

    return xla_client.CompileOptions.ParseFromString(serialized)


# Lowering


@contextlib.contextmanager
def pallas_seeing(device: tuple[str, int]) -> Iterator[None]:
    """Pallas asks for the device's kind and cores as it traces and lowers, and would find the CPU's."""
    with _pallas_device()(device) if "jax._src.pallas.core" in sys.modules else contextlib.nullcontext():
        yield


@functools.cache
@_private()
def _pallas_device() -> Any:
    """A context that is part of the keys of JAX's caches."""
    import jax
    from jax._src.pallas.mosaic import tpu_info

    context, module = jax.make_user_context(), sys.modules[tpu_info.get_device_kind.__module__]
    kind, cores = module.get_device_kind, module.get_num_device_cores
    module.get_device_kind = lambda: context.value[0] if context.value else kind()
    module.get_num_device_cores = lambda: context.value[1] if context.value else cores()
    return context


@contextlib.contextmanager
def _keeping_python_lines() -> Iterator[None]:
    from jax._src import config

    _hide_our_frames()
    # Newer versions move a Pallas kernel's lines out of its MLIR.
    moves_lines = getattr(config, "jax_mosaic_unzip_debug_locations", contextlib.nullcontext)
    with config.traceback_in_locations_limit(MOST_FRAMES), moves_lines(False):
        yield


@functools.cache
def _hide_our_frames() -> None:
    """A `pallas_call` that is jitted directly has no line of its own. It is to get the caller's, not one of ours."""
    from jax._src import source_info_util

    source_info_util.register_exclusion(os.path.join(os.path.dirname(__file__), ""))


@functools.cache
def _our_rules() -> tuple[tuple[Any, Any], ...]:
    """A TPU's rules for these call routines of its own compiler, and the generic ones write them out."""
    from jax._src import config, core
    from jax._src.interpreters import mlir
    from jax._src.lax import ann, lax, linalg

    def lower_lu(context: Any, *args: Any) -> Any:
        # Its loop starts from constants, which `shard_map` would hold against a matrix that varies among the devices.
        given, made = (
            [core.ShapedArray(aval.shape, aval.dtype, sharding=aval.sharding) for aval in avals]
            for avals in (context.avals_in, context.avals_out)
        )
        with config._check_vma(False):
            return mlir._lowerings[linalg.lu_p].rule(context.replace(avals_in=given, avals_out=made), *args)

    generic = ((primitive, mlir._lowerings[primitive].rule) for primitive in (ann.approx_top_k_p, lax.empty_p))
    return ((linalg.lu_p, lower_lu), *generic)


def _with_our_rules(parameters: Any) -> Any:
    given = tuple(parameters.override_lowering_rules or ())
    return dataclasses.replace(parameters, override_lowering_rules=given + _our_rules())


class _Numbering:
    """Stands in for a module's list of callbacks. JAX appends one, and takes its number from the length."""

    def __init__(self, register: Callable[[Any], int]) -> None:
        self._register = register
        self._number = 0

    def append(self, callback: Any) -> None:
        self._number = self._register(callback)

    def __len__(self) -> int:
        return self._number + 1


@functools.cache
@_private()
def number_callbacks(register: Callable[[Any], int]) -> None:
    """Under our rules, a callback is lowered as for the CPU: as one custom call, which XLA's partitioner knows."""
    from jax._src import callback

    emit = callback.emit_python_callback

    @functools.wraps(emit)
    def emit_ours(context: Any, *args: Any, **options: Any) -> Any:
        module = context.module_context
        if _our_rules()[0] not in (module.lowering_parameters.override_lowering_rules or ()):
            return emit(context, *args, **options)
        for_the_cpu = copy.copy(module)
        for_the_cpu.platforms, for_the_cpu.backend, for_the_cpu.host_callbacks = ("cpu",), None, _Numbering(register)
        results, token, function = emit(context.replace(module_context=for_the_cpu), *args, **options)
        module.add_keepalive(function)
        return results, token, function

    callback.emit_python_callback = emit_ours


@_private()
def lower(traced: Any, *, embeds_constants: bool = False) -> Any:
    """Unless it `embeds_constants`, JAX decides whether the arrays that the function closes over become parameters."""
    from jax._src.interpreters.mlir import LoweringParameters

    parameters = LoweringParameters(hoist_constants_as_args=False) if embeds_constants else LoweringParameters()
    with _keeping_python_lines():
        return traced.lower(lowering_platforms=("tpu",), _private_parameters=_with_our_rules(parameters))


@_private()
def hidden_arguments(lowered: Any) -> tuple[int, Sequence[Any], Any]:
    """How many tokens come first, the constants that follow them, and JAX's account of any `jax.Ref`s."""
    lowering = lowered._lowering
    return len(lowering.compile_args["ordered_effects"]), lowering.const_args, lowering.compile_args["mut"]


@_private()
def shardings_given_to_jit(traced: Any) -> tuple[Any, Any]:
    return traced._params["in_shardings"], traced._params["out_shardings"]


# From MLIR to HLO


@functools.lru_cache(maxsize=1)
def _shared_context(_generation: int) -> Any:
    """To make a context takes longer than to compile a small module. It frees nothing, so it serves only so many."""
    from jax._src.interpreters import mlir

    return mlir.make_ir_context()


@_private()
def read_mlir(code: bytes) -> Any:
    """Takes text, bytecode, or the portable bytecode that JAX exports and sends to a plugin."""
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax

    is_small = len(code) <= SMALL_MODULE_BYTES
    context = _shared_context(next(_modules_read) // MODULES_PER_CONTEXT) if is_small else mlir.make_ir_context()
    with _reading_lock, context:
        try:
            if b"StableHLO_v" not in code[:32]:
                return mlir.ir.Module.parse(code)
            return _jax.mlir.deserialize_portable_artifact(code, context)
        except (mlir.ir.MLIRError, _jax.JaxRuntimeError) as error:
            raise Error(f"this is not StableHLO that JAX can read: {error}") from error


@_private()
def mosaic_text(bytecode: bytes) -> str:
    """A Pallas kernel in MLIR's generic form, with the names that its operations had before they were serialized."""
    from jax._src.interpreters import mlir
    from jax._src.lib import tpu
    from jaxlib.mlir.passmanager import PassManager

    with mlir.make_ir_context() as context:
        tpu.register_dialect(context)
        context.allow_unregistered_dialects = True
        try:
            module = mlir.ir.Module.parse(bytecode).operation
            PassManager.parse("builtin.module(mosaic-serde{serialize=false})").run(module)
        except mlir.ir.MLIRError as error:
            raise Error(f"this JAX cannot read the body of a Pallas kernel: {error}") from error
        return str(module.get_asm(print_generic_op_form=True, enable_debug_info=True))


@_private()
def convert(module: Any) -> Any:
    """Gives XLA's `HloModule`."""
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax

    try:
        return _jax.mlir.mlir_module_to_xla_computation(mlir.module_to_bytecode(module)).as_hlo_module()
    except _jax.JaxRuntimeError as error:
        raise Error(f"XLA cannot make HLO of this module: {error}") from error


@_private()
def hlo_text(module: Any) -> str:
    from jaxlib import _hlo

    style = _hlo.HloPrintOptions()
    style.print_large_constants, style.print_percent, style.print_program_shape = True, False, False
    return str(module.to_string(style)).replace(MARK, "", 1)


@_private()
def shardings(partitioned: Any) -> list[list[Any]]:
    """XLA's `HloSharding`s, of the parameters and of the results."""
    from jax._src.lib import xla_client

    output = partitioned.spmd_output_sharding
    results = output.tuple_shardings if output.type == xla_client.OpSharding.Type.TUPLE else [output]
    sides = (partitioned.spmd_parameters_shardings or (), results)
    return [[xla_client.HloSharding.from_proto(each) for each in side] for side in sides]


@_private()
def run_passes(module: Any, passes: Sequence[str], replicas: int, partitions: int, like: Any) -> Any:
    """As `convert`, with some of XLA's passes run. `like` is JAX's compile options for the module, or None.

    jaxlib runs its passes only while it compiles for a back end. So a CPU client of our own compiles the module with
    all others off, and a hook takes the result and ends the compilation before any CPU code is made.
    """
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax, xla_client
    from jaxlib import _hlo

    with _passes_lock, mlir.make_ir_context():
        marked = mlir.ir.Module.parse(mlir.module_to_bytecode(module))
        attributes = marked.operation.attributes
        name = attributes["sym_name"].value if "sym_name" in attributes else "main"
        attributes["sym_name"] = mlir.ir.StringAttr.get(MARK + name[:64])
        client, options = _cpu_client(replicas * partitions), _options(passes, replicas, partitions, like)
        try:
            client.compile_and_load(marked, xla_client.DeviceList(tuple(client.devices())), options)
        except _jax.JaxRuntimeError as error:
            if not _taken:
                raise Error(f"XLA cannot partition or expand this function: {error}") from error
        return _hlo.HloModule.from_serialized_hlo_module_proto(_taken.pop())


def _options(passes: Sequence[str], replicas: int, partitions: int, like: Any) -> Any:
    from jax._src.compiler import get_compile_options

    assignment = np.arange(replicas * partitions).reshape(replicas, partitions)
    options = get_compile_options(num_replicas=replicas, num_partitions=partitions, device_assignment=assignment)
    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = like.executable_build_options.use_shardy_partitioner if like else True
    # As in JAX, the partitioner chooses the shardings that the user has left open.
    for freedom in ("allow_spmd_sharding_propagation_to_parameters", "allow_spmd_sharding_propagation_to_output"):
        setattr(build, freedom, getattr(like.executable_build_options, freedom) if like else [True])
    build.debug_options.xla_enable_hlo_passes_only = ",".join([*passes, *UP_TO_THE_HOOK])
    return options


# Each of a client's devices has threads, so few are kept.
@functools.lru_cache(maxsize=2)
def _cpu_client(devices: int) -> Any:
    from jax._src.lib import xla_client

    _register_hook()
    return xla_client.make_cpu_client(asynchronous=False, num_devices=devices)


@functools.cache
def _register_hook() -> None:
    from jax.extend import xla

    def take(proto: bytes) -> None:
        if MARK.encode() in proto[:128]:
            _taken.append(proto)
            raise InterruptedError("tpuc has taken the module")

    xla.register_hlo_module_transformation(take, name=MARK, platforms="cpu", stage=xla.PipelineStage.POST_SCHEDULER)

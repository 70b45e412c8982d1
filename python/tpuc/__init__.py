"""Runs JAX functions and HLO on a simulated TPU, with real values and counted cycles.

f = tpuc.jit(lambda x, w: jax.nn.relu(x @ w), target="v5e")
y = f(x, w)
print(f.report)
"""

from tpuc._arrays import DeviceArray, device_put
from tpuc._jit import Compiled, Jitted, jit
from tpuc._native import VERSION, Error, InternalError, MachineFault, Mismatch, NeedsInputs
from tpuc._program import Program, compile, evaluate, load
from tpuc._recording import ProgramCost, Recording, record
from tpuc._report import Report
from tpuc._slice import Slice
from tpuc._sweep import Table, sweep
from tpuc._target import Target, targets

__version__ = VERSION

__all__ = [
    "Compiled",
    "DeviceArray",
    "Error",
    "InternalError",
    "Jitted",
    "MachineFault",
    "Mismatch",
    "NeedsInputs",
    "Program",
    "ProgramCost",
    "Recording",
    "Report",
    "Slice",
    "Table",
    "Target",
    "compile",
    "device_put",
    "evaluate",
    "jit",
    "load",
    "record",
    "sweep",
    "targets",
]

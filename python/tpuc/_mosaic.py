"""Rewrites the Pallas kernels in HLO text. JAX gives each as Mosaic's MLIR bytecode, and tpuc reads MLIR text."""

from __future__ import annotations

import base64
import binascii
import functools
import json
import re

from tpuc import _jax_internals
from tpuc._native import Error

# Every bytecode starts with the same bytes. The quotes are escaped where the whole configuration is a string.
BODY = re.compile(r'(\\?)"body\\?": ?\\?"(TUzvU[A-Za-z0-9+/=]*)\\?"')
MOST_KEPT_KERNELS = 64


def with_kernels_as_text(hlo: str) -> str:
    return BODY.sub(_as_text, hlo) if "tpu_custom_call" in hlo else hlo


def _as_text(body: re.Match[str]) -> str:
    entry = f'"mlir": {json.dumps(_text_of(body[2]))}'
    is_within_a_string = bool(body[1])
    return json.dumps(entry)[1:-1] if is_within_a_string else entry


# The layers of a model repeat their kernels.
@functools.lru_cache(MOST_KEPT_KERNELS)
def _text_of(encoded: str) -> str:
    try:
        return _jax_internals.mosaic_text(base64.b64decode(encoded))
    except binascii.Error as error:
        raise Error(f"the body of a Pallas kernel is not base64: {error}") from error

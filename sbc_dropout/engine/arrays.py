"""Named arrays as the bytes that the store keeps. Nothing here is ever pickled."""

import io
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sbc_dropout.core.records import Array, Values

_EXACT_UP_TO = 80_000  # draws of all quantities, beyond which they are kept in float32


def pack(arrays: Mapping[str, Array]) -> bytes:
    """Users' names may be any text, so the file has their numbers, and a list of them."""
    index = [(name, str(x.dtype)) for name, x in arrays.items()]
    numbered: dict[str, Any] = {f"array_{k}": _narrow(x) for k, x in enumerate(arrays.values())}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, index=np.array(json.dumps(index)), **numbered)
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # Noise has no longer repeats to find.
    return compressor.compress(file.getvalue()) + compressor.flush()


def _narrow(array: Array) -> Array:
    if array.dtype.kind != "i" or not array.size or array.min() < 0:
        return array
    return array.astype(np.min_scalar_type(array.max()))


def unpack(packed: bytes) -> Values:
    arrays = np.load(io.BytesIO(zlib.decompress(packed)), allow_pickle=False)
    index = json.loads(arrays["index"].item())
    return {name: arrays[f"array_{k}"].astype(kind) for k, (name, kind) in enumerate(index)}


def pack_draws(draws: Array, medians: Array, spreads: Array) -> tuple[str, bytes]:
    """(quantity, chain, draw) with its type. Many are kept to 7 digits of their spread."""
    if draws.size <= _EXACT_UP_TO:
        return "<f8", draws.astype("<f8").tobytes()
    with np.errstate(over="ignore"):
        return "<f4", (draws - _centres(medians, spreads)).astype("<f4").tobytes()


def unpack_draws(kind: str, packed: bytes, chains: int, medians: Array, spreads: Array) -> Array:
    flat = np.frombuffer(packed, kind)
    draws = flat.reshape(len(medians), chains, flat.size // (len(medians) * chains))
    return draws if kind == "<f8" else draws + _centres(medians, spreads)


def _centres(medians: Array, spreads: Array) -> Array:
    """0 where it can be, so that draws near a bound at 0 keep their digits."""
    return np.where(np.abs(medians) > 100 * spreads, medians, 0.0)[:, None, None]

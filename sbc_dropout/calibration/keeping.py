"""What the store keeps of a simulation's data, and the way back to the whole."""

import numpy as np

from sbc_dropout.core import limits
from sbc_dropout.core.records import Array, Data
from sbc_dropout.engine.fit import KeptData


def keep_data(index: int, data: Data, first: Data) -> KeptData | None:
    """Simulation 0 keeps all its arrays, and the others those that differ from its. None if they
    are too large, or hold something that only a pickle could."""
    own = {name: x for name, x in data.items() if not (index and is_same(x, first.get(name)))}
    most = limits.STORED_NUMBERS if index else limits.STORED_TABLE
    if sum(map(np.size, own.values())) > most:
        return None
    arrays = {name: _storable(x) for name, x in own.items()}
    if any(x.dtype.hasobject for x in arrays.values()):
        return None
    return KeptData(tuple(data), arrays)


def is_same(one: Array, other: Array | None) -> bool:
    return one is other or (other is not None and np.array_equal(one, other))


def _storable(value: Array) -> Array:
    array = np.asarray(value)
    is_text = array.dtype.hasobject and array.ndim and any(isinstance(x, str) for x in array.flat)
    return array.astype(str) if is_text else array


def restore_data(own: KeptData | None, first: KeptData | None) -> Data | None:
    if own is None:
        return None
    arrays = (first.arrays if first else {}) | own.arrays
    if not arrays.keys() >= set(own.names):
        return None
    return {name: arrays[name] if arrays[name].ndim else arrays[name].item() for name in own.names}

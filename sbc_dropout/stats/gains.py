"""Which variable could make up for a wrong density, by moving away from its true value."""

from collections.abc import Mapping, Sequence

import numpy as np

from sbc_dropout.core.protocols import Slice
from sbc_dropout.core.records import Array

SIMULATIONS, _CLIMBS = 16, 6
_REACHES = np.outer((1, -1), 3.0 ** np.arange(-1, 6)).ravel()  # in steps
_BLENDS = np.array([1.5, 1, 0.5, 0.25, 0.1])


def find_gains(
    slices: Sequence[Slice], blocks: Mapping[str, Array], lengths: Array, whole: Array
) -> dict[str, float]:
    """By variable, the median rise in log density when it alone is fitted, beyond what a right
    density would allow. `blocks` has each one's coordinates, and `lengths` their steps."""
    moves = np.where(whole, np.round(_REACHES[:, None]), _REACHES[:, None] * lengths)
    gains = {}
    for name, block in blocks.items():
        rises = [_climb(at, block, moves[:, block], whole) for at in slices]
        gains[name] = float(np.median(rises)) - block.size / 2
    return gains


def _climb(at: Slice, block: Array, moves: Array, whole: Array) -> float:
    """Each coordinate finds its best move by itself; then blends of them all are tried."""

    def height(points: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.nan_to_num(at.evaluate(points).sum(axis=1), nan=-np.inf)

    axes = np.eye(at.origin.size)[block]
    here = at.origin
    top = start = height(here[None])[0]
    for _ in range(_CLIMBS):
        singles = (here + moves[..., None] * axes).reshape(-1, here.size)
        heights = height(singles).reshape(moves.shape)
        best = moves[heights.argmax(axis=0), np.arange(block.size)] * (heights.max(axis=0) > top)
        if not best.any():
            break
        blends = here + np.outer(_BLENDS, best @ axes)
        points = np.vstack([singles[heights.argmax()], np.where(whole, np.round(blends), blends)])
        heights = height(points)
        here, top = points[heights.argmax()], heights.max()
    return float(top - start)

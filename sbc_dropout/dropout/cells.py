"""A histogram as the arrays that the summed-out statements take."""

from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array, Data
from sbc_dropout.dropout.likelihood import Histogram, log_choose_table
from sbc_dropout.dropout.models import Model

BLOCK = 80  # XLA does not vectorise blocks of 32 or fewer
_IMPOSSIBLE = -1e30  # finite, in float32 too, so that gradients are


def occupied_cells(model: Model, histogram: Histogram, length: int = 0) -> Data:
    """`counts`, `people` and `log_choose` (page, count); with empty cells up to `length`."""
    spare = max(0, length - histogram.answered.size)
    counts, people = (np.pad(column, (0, spare)) for column in histogram)
    return {
        "counts": counts.astype(float),
        "people": people.astype(float),
        "log_choose": np.maximum(log_choose_table(model.survey)[:, counts], _IMPOSSIBLE),
    }


def padded_cells(model: Model, answered: Array) -> Data:
    """In shapes that depend on the layout and the number of people alone."""
    length = min(answered.size, model.survey.items + 1)
    return occupied_cells(model, Histogram.of(answered), length)


class Cells(NamedTuple):
    """The occupied cells, in blocks. The shapes depend on the layout alone, so nothing compiles
    again; the work depends on `used` alone, so empty cells cost nothing."""

    used: Array
    counts: Array  # (block, cell)
    people: Array  # (block, cell)
    log_choose: Array  # (block, page, cell)


def to_cells(model: Model, histogram: Histogram) -> Cells:
    blocks = model.survey.items // BLOCK + 1
    cells = occupied_cells(model, histogram, blocks * BLOCK)
    return Cells(
        used=np.array(-(-histogram.answered.size // BLOCK), dtype=np.int32),
        counts=cells["counts"].reshape(blocks, BLOCK),
        people=cells["people"].reshape(blocks, BLOCK),
        log_choose=cells["log_choose"].reshape(-1, blocks, BLOCK).swapaxes(0, 1).copy(),
    )

"""A histogram in the fixed shapes that compiled code needs."""

from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.dropout.likelihood import Histogram, log_choose_table
from sbc_dropout.dropout.models import Model

BLOCK = 80  # XLA does not vectorise blocks of 32 or fewer
_IMPOSSIBLE = -1e300  # finite, so that gradients are too


class Cells(NamedTuple):
    """The occupied cells, in blocks. The shapes depend on the layout alone, so nothing compiles
    again; the work depends on `used` alone, so empty cells cost nothing."""

    used: Any
    answered: Any  # (block, cell)
    people: Any  # (block, cell)
    log_choose: Any  # (block, page, cell)


def to_cells(model: Model, histogram: Histogram) -> Cells:
    blocks, count = model.survey.items // BLOCK + 1, histogram.answered.size
    answered, people = np.zeros((2, blocks * BLOCK), dtype=int)
    answered[:count], people[:count] = histogram
    log_choose = np.maximum(log_choose_table(model.survey)[:, answered], _IMPOSSIBLE)
    return Cells(
        used=np.int32(-(-count // BLOCK)),
        answered=answered.reshape(blocks, BLOCK).astype(float),
        people=people.reshape(blocks, BLOCK).astype(float),
        log_choose=log_choose.reshape(-1, blocks, BLOCK).swapaxes(0, 1).copy(),
    )

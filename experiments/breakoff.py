"""The break-off model that `fit` uses, and surveys simulated for it."""

import numpy as np

from sbc_dropout.dropout.breakoff import generator
from sbc_dropout.dropout.breakoff.cells import UNKNOWN, Cells, Layout, to_cells
from sbc_dropout.dropout.breakoff.model import breakoff
from sbc_dropout.dropout.reading.items import last_true

PEOPLE = 300
# Four pages of 3, 3, 2 and 1 items. People may be routed past the middle two.
LAYOUT = Layout(np.repeat([0, 1, 2, 3], [3, 3, 2, 1]), np.zeros(9, bool), np.array([1, 2]), False)
DEVICE = (np.arange(PEOPLE) % 2 - 0.5)[:, None]


def simulate(seed):
    rng = np.random.default_rng(seed)
    truth = generator.draw_parameters(LAYOUT, 1, rng)
    answers = generator.draw_starters(truth, LAYOUT, DEVICE, rng).answers
    step, ending = LAYOUT.step_of[last_true(answers)], np.full(PEOPLE, UNKNOWN)
    cells, cell = to_cells(answers, np.ones(PEOPLE, int), step, ending, DEVICE, LAYOUT)
    # A row a person, since one compiled model takes one shape.
    data = {name: getattr(cells, name)[cell] for name in ("step", "answers", "blank", "pattern")}
    return truth, data | {"answered": cells.answered}


def model(answered, step, answers, blank, pattern):
    people, ending = np.ones(PEOPLE), np.full(PEOPLE, UNKNOWN)
    breakoff(LAYOUT, Cells(answered, people, step, ending, answers, blank, pattern, DEVICE[:2]))

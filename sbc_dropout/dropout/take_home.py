"""Model 3 on a user's counts, as an ordinary model of either framework."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array, Data
from sbc_dropout.dropout.cells import occupied_cells
from sbc_dropout.dropout.likelihood import Histogram, make_target
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Centre
from sbc_dropout.dropout.settings import SurveyHeader
from sbc_dropout.dropout.tuned.starts import explore
from sbc_dropout.experiment.document import Document


class Ingredients(NamedTuple):
    """The arguments of either framework's `summed_out`."""

    model: Model
    cells: Data
    centres: dict[str, Centre]


def gather(
    answered: ArrayLike, survey: Mapping[str, object] | None, priors: str | Mapping[str, str]
) -> Ingredients:
    with Document({}).explaining():
        settings = SurveyHeader.model_validate({"survey": survey, "priors": priors})
    model = Model("model3", settings.survey.layout, settings.priors)
    histogram = Histogram.of(_check_counts(answered, model.survey.items))
    return Ingredients(model, occupied_cells(model, histogram), _find_centres(model, histogram))


def _check_counts(answered: ArrayLike, items: int) -> Array:
    try:
        counts = np.asarray(answered, dtype=float)
    except TypeError, ValueError:
        raise InputError("`answered` should hold numbers: one count a person.") from None
    if counts.ndim != 1 or not counts.size:
        raise InputError(f"`answered` should hold one count a person, not shape {counts.shape}.")
    wrong = np.flatnonzero(~((counts >= 0) & (counts <= items) & (counts == np.round(counts))))
    if wrong.size:
        raise InputError(
            f"`answered` has {counts[wrong[0]]:g} at position {wrong[0]}. A count must be whole, "
            f"and from 0 to the survey's {items:,} items."
        )
    return counts.astype(int)


def _find_centres(model: Model, histogram: Histogram) -> dict[str, Centre]:
    """Where β's heaviest mode lies. From the libraries' usual starts, most chains miss it."""
    modes = explore(make_target(model, histogram), np.random.default_rng(0)).modes
    scales = np.minimum(np.linalg.norm(modes.axes[0], axis=0), 1.0)
    return {
        name: Centre(float(location), float(scale))
        for name, location, scale in zip(model.parameters, modes.centres[0], scales, strict=True)
        if np.isinf(model.priors[name].bounds[0])
    }

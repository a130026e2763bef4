"""What the PyMC statements with latents for each person share."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data
from sbc_dropout.dropout.implementations.pymc_summed_out import Named, Tensor
from sbc_dropout.dropout.models import Model
from sbc_dropout.frameworks.pymc import PymcModel


def observe_answers(model: Model, values: Named, pages: Tensor, answered: Tensor) -> Tensor:
    """y ~ Binomial(items on the pages seen, logistic(β₀ + β₁ · pages))."""
    items = pt.constant(np.array(model.survey.items_seen))[pages - 1]
    logit = values["beta0"] + values["beta1"] * pages
    return pm.Binomial("y", n=items, logit_p=logit, observed=answered)


def target_of_people(model: Model, pymc_model: pm.Model, people: int) -> Target:
    """For a model that observes each person's count as `y`."""

    def encode(data: Data) -> Data:
        return {"y": data["answered"]}

    example = {"y": np.ones(people, dtype=int)}
    return Target(PymcModel(pymc_model), example, model.parameters, encode=encode)

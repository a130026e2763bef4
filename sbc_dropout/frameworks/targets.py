"""Users' models as targets for the samplers."""

from collections.abc import Sequence

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Model, Target
from sbc_dropout.core.records import Data


def own_data_target(model: Model) -> Target:
    """The model given its own observations."""
    return Target(model, model.signature.observations, list(model.signature.shapes))


def restated_target(model: Model, example: Data, wanted: Sequence[str]) -> Target:
    """A model that must fit a study's data, and give that study's parameters."""
    signature = model.signature
    if missing := set(wanted) - signature.recorded:
        raise InputError(f"its model has no parameter or deterministic named '{min(missing)}'.")
    if missing := set(signature.outcomes) - example.keys():
        raise InputError(f"its model and the study's must both observe '{min(missing)}'.")
    return Target(model, example, wanted)

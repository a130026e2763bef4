"""Users' models as targets for the samplers."""

from collections.abc import Sequence
from dataclasses import replace

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Model, Target
from sbc_dropout.core.records import Data
from sbc_dropout.frameworks.binding import Binding, Statement, Supply


def own_data_target(model: Model) -> Target:
    """The model given its own observations."""
    signature = model.signature
    return Target(model, signature.observations, list(signature.shapes))


def bound_target(
    statement: Statement, binding: Binding, supply: Supply, wanted: Sequence[str]
) -> Target:
    """A model that must fit a study's data, and give that study's parameters."""
    if missing := set(wanted) - binding.model.signature.recorded:
        raise InputError(f"its model has no parameter or deterministic named '{min(missing)}'.")

    def rebuild(data: Data) -> Target:
        held = {feed.column for feed in statement.feeds if feed.outcome in binding.sources}
        columns = {name: value for name, value in data.items() if name not in held}
        model = replace(statement, table=statement.table | columns).model
        inputs = binding.encode(data)
        return Target(model, inputs, wanted, encode=lambda _: inputs)

    if binding.rebuilds:
        return Target(binding.model, {}, wanted, rebuild=rebuild)
    return Target(binding.model, binding.encode(supply.example), wanted, encode=binding.encode)

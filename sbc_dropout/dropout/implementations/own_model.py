"""A user's own statement of a drop-out model, fitted to the simulated surveys."""

from dataclasses import replace

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Settings
from sbc_dropout.dropout.cells import padded_cells
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.engine.code import is_user_code
from sbc_dropout.frameworks.binding import Statement, Supply
from sbc_dropout.frameworks.targets import bound_target


def state(study: DropoutStudy, settings: Settings) -> Target:
    def encode(data: Data) -> Data:
        return data | padded_cells(study.model, data["answered"])

    code = settings.options["model"]
    assert is_user_code(code)
    sample = study.simulate(0, np.random.default_rng(0), settings.size).data
    example = encode(sample)
    statement = Statement(code.load(), example)
    if not {"answered", "people"} & {*statement.columns, *statement.model.signature.inputs}:
        raise InputError(
            "its model would see the same data in every simulation. It must take `answered` (one "
            "count a person), or `counts` and `people` (the histogram)."
        )
    supply = Supply(example, raw=frozenset(example), held=False, fixed={})
    target = bound_target(statement, statement.bind(supply), supply, study.model.parameters)
    if rebuild := target.rebuild:
        return replace(target, rebuild=lambda data: rebuild(encode(data)))
    return replace(target, encode=lambda data: target.encode(encode(data)))

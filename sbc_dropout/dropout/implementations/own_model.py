"""A user's own statement of a drop-out model, fitted to the simulated surveys."""

from dataclasses import replace

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Settings
from sbc_dropout.dropout.cells import padded_cells
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.engine.code import FileCode, LiveCode
from sbc_dropout.frameworks.loading import load_model
from sbc_dropout.frameworks.targets import restated_target


def state(study: DropoutStudy, settings: Settings) -> Target:
    def encode(data: Data) -> Data:
        return data | padded_cells(study.model, data["answered"])

    code = settings.options["model"]
    assert isinstance(code, FileCode | LiveCode)
    table = encode({"answered": np.ones(study.people(settings), dtype=int)})
    model = load_model(code.load(), table)
    example = {name: x for name, x in table.items() if name in model.signature.inputs}
    if not example.keys() & {"answered", "people"}:
        raise InputError(
            "its model would see the same data in every simulation. It must take `answered` (one "
            "count a person), or `counts` and `people` (the histogram): in NumPyro as arguments, "
            "in PyMC as the names of its observed variable or its pm.Data."
        )
    return replace(restated_target(model, example, study.model.parameters), encode=encode)

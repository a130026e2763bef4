"""The break-off model fitted through the engine and the store."""

import pandas as pd

from sbc_dropout.core.errors import SetupError
from sbc_dropout.core.records import Lengths, Settings
from sbc_dropout.dropout.breakoff.design import Design
from sbc_dropout.dropout.breakoff.findings import Breakoff
from sbc_dropout.dropout.breakoff.job import NAME, ChainJob
from sbc_dropout.dropout.settings import Analysis
from sbc_dropout.engine.fit import Chain, FailedFit
from sbc_dropout.engine.running import Engine

_USUAL, _LONGER = Lengths(2, 300, 700), Lengths(4, 1000, 2000)


def fit_breakoff(
    design: Design, table: pd.DataFrame, settings: Analysis, engine: Engine
) -> tuple[Breakoff, int]:
    """And how many chains came from the store. Unless lengths are set, a second run may follow."""
    stated = Settings(None, settings.chains, settings.warmup, settings.draws)
    tries = [(stated.lengths(*_USUAL), 0.8)] + [(_LONGER, 0.95)] * (not stated.has_lengths)
    for lengths, target_accept in tries:
        job = ChainJob(settings.seed, design.layout, design.cells[0], lengths, target_accept)
        engine.run([job.order(settings.timeout)], unit="chains")
        fits = list(engine.store.fits(job.key, range(lengths.chains)))
        for fit in fits:
            if isinstance(fit, FailedFit) and not fit.timed_out:
                raise SetupError(f"'{NAME}' could not be fitted. {fit.error}")
        chains = [fit for fit in fits if isinstance(fit, Chain)]
        found = Breakoff(design, table, chains if len(chains) == len(fits) else [])
        if found.converged or not found.chains:
            break
    return found, len(engine.reused[job.key])

"""The density check as orders for the engine, and its tallies from the store."""

import math
from collections.abc import Iterable, Sequence

from sbc_dropout.calibration.manifest import CheckEntry
from sbc_dropout.calibration.plan import BLOCK, Statement
from sbc_dropout.core.records import Tally
from sbc_dropout.engine.fit import CheckedBlock, FailedFit
from sbc_dropout.engine.running import Engine
from sbc_dropout.engine.store import Store
from sbc_dropout.stats.density_check import (
    BUDGET_IN_RUN,
    DensityFinding,
    judge_density,
    simulations_needed,
)

FIRST_BLOCKS = 2


def check_densities(
    statements: Iterable[Statement], simulations: int | None, engine: Engine, budget: float
) -> dict[str, tuple[CheckEntry, DensityFinding]]:
    """By key. With no number of `simulations`, the first blocks show how many are needed."""
    distinct = {each.check.key: each for each in statements if simulations != 0}

    def run(entries: Sequence[CheckEntry]) -> None:
        orders = [distinct[entry.key].order(entry.blocks) for entry in entries]
        engine.run(orders, unit="blocks of the density check")

    blocks = math.ceil(simulations / BLOCK) if simulations else FIRST_BLOCKS
    entries = [CheckEntry(key=key, model=x.model, blocks=blocks) for key, x in distinct.items()]
    run(entries)
    if simulations is None:
        run(entries := [_extended(entry, engine.store, budget) for entry in entries])
    return {entry.key: (entry, load_finding(engine.store, entry)) for entry in entries}


def _extended(entry: CheckEntry, store: Store, budget: float) -> CheckEntry:
    return entry.model_copy(update={"blocks": blocks_needed(_load_tallies(store, entry), budget)})


def blocks_needed(first: Sequence[Tally], budget: float = BUDGET_IN_RUN) -> int:
    finding = judge_density(first)
    if finding.unavailable or finding.is_gross:
        return FIRST_BLOCKS
    return max(FIRST_BLOCKS, math.ceil(simulations_needed(first, budget) / BLOCK))


def _load_tallies(store: Store, entry: CheckEntry) -> list[Tally]:
    tallies = []
    for block in store.fits(entry.key, range(entry.blocks)):
        if isinstance(block, FailedFit):
            return [Tally(unavailable=block.error.rstrip("."))]
        assert isinstance(block, CheckedBlock)
        if block.tally.unavailable:
            return [block.tally]
        tallies.append(block.tally)
    if len(tallies) < entry.blocks:
        return [Tally(unavailable="its results are no longer in the store")]
    return tallies


def load_finding(store: Store, entry: CheckEntry) -> DensityFinding:
    return judge_density(_load_tallies(store, entry))


def load_seconds(store: Store, entry: CheckEntry) -> float:
    """On one core, compilation included."""
    blocks = store.fits(entry.key, range(entry.blocks))
    return store.setup_seconds(entry.key) + sum(block.seconds for block in blocks)

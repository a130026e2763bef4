"""What the file shows with no model: a life table of who stopped where."""

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff.cells import by_step
from sbc_dropout.dropout.breakoff.design import Design

EVERYONE = "(all)"
Z_90 = 1.6448536269514722


def wilson(hits: Array, count: Array, z: float = Z_90) -> tuple[Array, Array]:
    """Wilson's interval for a share."""
    with np.errstate(all="ignore"):
        centre = (hits + z**2 / 2) / (count + z**2)
        half = z * np.sqrt(hits * (count - hits) / count + z**2 / 4) / (count + z**2)
    return (centre - half).clip(0, 1), (centre + half).clip(0, 1)


def life_table(design: Design) -> pd.DataFrame:
    """For everyone and each group: step 0, then each page if there are pages, then each item."""
    routed = _find_routed(design)
    groups = {EVERYONE: np.full(design.people.size, True)} | design.groups
    tables = [
        table.assign(group=label)
        for label, rows in groups.items()
        for table in _tables(design, design.people * rows, routed)
    ]
    table = pd.concat(tables, ignore_index=True)
    first = ["group", "step", "unit", "name"]
    counts = dict.fromkeys(["page", "answered", "skipped", "routed"], "Int64")
    return table[[*first, *table.columns.drop(first)]].astype(counts)


def _tables(design: Design, people: Array, routed: Array) -> list[pd.DataFrame]:
    items, step_of = design.items, design.step_of
    everyone, starters = people.sum(), people[design.is_starter].sum()
    start = _survival(np.array([everyone]), np.array([everyone - starters]), everyone, starters)
    tables = [start.assign(step=0, unit="start", name="(answered nothing)", page=None)]
    units = {"item": (design.last_answer, items.answers, routed, items.names)}
    if design.has_pages:
        names = [f"page {number}" for number in design.step_names]
        pages = design.step, by_step(items.answers, step_of), by_step(routed, step_of), names
        units = {"page": pages} | units
    for unit, (last, answers, passed, names) in units.items():
        stopped = design.is_starter & ~design.is_finisher
        left = np.bincount(last[stopped], people[stopped], len(names)).astype(int)
        at_risk = starters - (left.cumsum() - left)
        answered, passed = (np.einsum("r,ri->i", people, x) for x in (answers, passed))
        steps = np.arange(len(names)) + 1
        page = None if not design.has_pages else steps if unit == "page" else step_of + 1
        table = _survival(at_risk, left, everyone, starters)
        table = table.assign(step=steps, unit=unit, name=names, page=page, answered=answered)
        tables.append(table.assign(skipped=at_risk - answered - passed, routed=passed))
    return tables


def _survival(at_risk: Array, left: Array, everyone: int, starters: int) -> pd.DataFrame:
    """Nobody is censored before the end, so Kaplan and Meier's product is a plain share."""
    table = pd.DataFrame({"at_risk": at_risk, "left": left})
    shares = {
        "hazard": (left, at_risk),
        "remaining": (at_risk - left, np.array(everyone)),
        "remaining_starters": (at_risk - left, np.array(starters)),
    }
    for name, (hits, count) in shares.items():
        with np.errstate(all="ignore"):
            table[name] = hits / count
        table[f"{name}_low"], table[f"{name}_high"] = wilson(hits, count)
    return table


def _find_routed(design: Design) -> Array:
    """(row, item): they went on past a whole page or block of items, and answered none of it."""
    answers = design.items.answers
    reached = np.where(design.is_finisher, answers.shape[1], design.last_answer)
    block_of = design.step_of if design.has_pages else design.block_of
    sizes = np.bincount(block_of)
    passed = ~by_step(answers, block_of) & (reached[:, None] >= sizes.cumsum()) & (sizes > 1)
    return passed[:, block_of]

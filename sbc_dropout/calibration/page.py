"""A calibration's page, summary and tables."""

import re
from collections import Counter
from dataclasses import asdict
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from sbc_dropout.calibration import advice, fit_charts, key_charts, rank_charts, wording
from sbc_dropout.calibration.check_results import summarise_checks
from sbc_dropout.calibration.cost_wording import full_cost
from sbc_dropout.calibration.diagnosis import distortion
from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.calibration.series import Grid, Series, series_of
from sbc_dropout.core.naming import variable_of
from sbc_dropout.report.exports import write_csv, write_summary
from sbc_dropout.report.files import FIT_COLUMNS, PAGE, RANK_COLUMNS, SUMMARY
from sbc_dropout.report.kept import Charts, kept_or_drawn
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import GUIDE, Chart, colour
from sbc_dropout.report.wording import listing
from sbc_dropout.stats.accuracy import LEVELS
from sbc_dropout.stats.scores import to_pit

_HEADLINE_COLUMNS = 6
_PANELS_A_CHART, _TABLED, _LEADING = 48, 60, 2
_WORST_FIRST = ("biased", "unconverged", "inconclusive", "faithful")


def write_calibration(results: Results) -> None:
    write_tables(results)
    write_summary(results.folder / SUMMARY, summarise(results))
    write_page(results.folder / PAGE, "calibration/page.html", calibration=describe(results))


def write_tables(results: Results) -> None:
    write_csv(results.folder / "ranks.csv", results.ranks[list(RANK_COLUMNS)])
    write_csv(results.folder / "fits.csv", results.fits[list(FIT_COLUMNS)])


def summarise(results: Results) -> dict[str, object]:
    approaches = {}
    for label, approach in results.approaches.items():
        cost = full_cost(results, approach)
        approaches[label] = asdict(approach.summary) | {
            "sentence": wording.sentence(results, approach),
            "next_step": advice.next_step(results, approach) or None,
            "trouble": advice.summarise_trouble(results, approach),
            "notes": approach.notes,
            "conditions": approach.conditions,
            "timings": [timing._asdict() for timing in approach.timings],
            "full_size": cost and {"seconds": cost.seconds, "lower_bound": cost.lower_bound},
            "quantities": _nested(approach.quantities.set_index("quantity")),
            "variables": _nested(approach.judgement.variables.set_index("variable")),
        }
    manifest = results.manifest
    return {
        "name": manifest.name,
        "seed": manifest.seed,
        "versions": manifest.versions,
        "hardware": manifest.hardware,
        "partial": results.partial,
        "density_check": summarise_checks(results.density_checks),
        "approaches": approaches,
    }


def _nested(table: pd.DataFrame) -> dict[object, object]:
    return {name: _nest_coverage(row) for name, row in table.to_dict("index").items()}


def _nest_coverage(row: dict[str, object]) -> dict[str, object]:
    plain = {key: value for key, value in row.items() if not key.startswith("coverage")}
    return plain | {
        "coverage": {level: row[f"coverage_{level}"] for level in LEVELS},
        "coverage_range": {
            level: [row[f"coverage_{level}_low"], row[f"coverage_{level}_high"]] for level in LEVELS
        },
    }


class _Choice:
    """Which of a study's quantities the page has room for."""

    def __init__(self, results: Results) -> None:
        table = results.quantities
        self.names = list(table["quantity"].unique())
        self.sizes = Counter(map(variable_of, self.names))
        # A vector of one element goes by that element's name.
        whole = {x: variable_of(x) if self.sizes[variable_of(x)] > 1 else x for x in self.names}
        self.variables = list(dict.fromkeys(whole.values()))
        own = max((each.parameters for each in results.approaches.values()), key=len)
        self.parameters = list(dict.fromkeys(whole[name] for name in own))
        flagged = (x for each in results.approaches.values() for x in each.summary.flagged)
        self._flags = Counter(whole.get(name, name) for name in flagged)
        by_p = table[table["flagged"]].sort_values("p_value") if len(table) else table
        self.worst_elements = [x for x in by_p["quantity"].unique() if whole[x] != x]

    def most_telling(self, names: list[str], count: int) -> list[str]:
        """At most `count` of the names, in their own order, with the flagged ones if they fit."""
        kept = set(sorted(names, key=lambda name: not self._flags[name])[:count])
        return [name for name in names if name in kept]

    def with_elements(self, count: int, elements: int) -> list[str]:
        worst = self.worst_elements[: min(elements, count // 2)]
        return [*self.most_telling(self.variables, count - len(worst)), *worst]


def _grid(results: Results, names: list[str], colours: dict[str, str]) -> Grid:
    def row(name: str) -> list[Series]:
        found = (series_of(results.approaches[x], name, tint) for x, tint in colours.items())
        return list(filter(None, found))

    return {results.symbol(name): row(name) for name in names}


def _cells(approach: ApproachResults, names: list[str]) -> dict[str, dict[str, object]]:
    """For the table of verdicts: each variable's coverage, and what is flagged in it."""
    rows, faults, cells = approach.judgement.rows, approach.judgement.faults, {}
    for name in (name for name in names if name in rows.index):
        flagged = sum(variable_of(each) == name for each in faults)
        flag = wording.FAULTS[faults[name].kind] if name in faults else ""
        flag = flag or (f"{flagged:,} element{'s' * (flagged > 1)}" if flagged else "")
        if not flag and approach.summary.cause == "model" and name == approach.summary.worst:
            flag = "suspect"
        cells[name] = {"coverage": rows["coverage_0.9"][name], "flag": flag}
    return cells


def _failures(results: Results) -> list[tuple[object, object, int, object]]:
    """The approach, the error, how often it came, and where first; the commonest first."""
    found = []
    for table, owner in ((results.fits, "approach"), (results.opinions, "tool")):
        for (label, error), rows in table.groupby([owner, "error"], sort=False):
            first = rows.iloc[0]
            text = first["traceback"] if isinstance(first.get("traceback"), str) else error
            text = re.sub(
                r'(?m)^(  File ").*/', r"\1", text
            )  # Pages are shared, and paths private.
            found.append((label, text, len(rows), first["simulation"]))
    return sorted(found, key=lambda failure: -failure[2])


def _opinion_chart(results: Results, grid: Grid) -> Chart:
    rng = np.random.default_rng(0)
    rows = []
    for name, ranks in results.opinions.groupby("quantity", sort=False):
        title = results.symbol(str(name))
        theirs = []
        for tool, own in ranks.groupby("tool", sort=False):
            less, count = own["rank"].to_numpy(float), own["max_rank"].to_numpy(float)
            theirs.append((str(tool), GUIDE, to_pit(less, 0, count, rng.random((1, len(own))))))
        ours = [(s.label, s.colour, s.pits) for s in grid.get(title, [])]
        rows.append(rank_charts.ecdf_row(title, theirs + ours))
    return Chart(
        "A second opinion",
        "In grey, ranks from another tool's own loop, with its own data sets and stock samplers; "
        "ours stand beside them. Read them as the ECDF differences above. They enter no verdict.",
        rows,
    )


def _charts(results: Results, choice: _Choice, colours: dict[str, str]) -> list[Chart]:
    room = int(np.clip(_PANELS_A_CHART // len(colours), 2, 12))
    grid = _grid(results, choice.with_elements(room, 3), colours)
    own = _grid(results, choice.most_telling(choice.parameters, min(room, 6)), colours)
    charts = [
        rank_charts.ecdf_chart(grid),
        fit_charts.paired_chart(grid),
        rank_charts.histogram_chart(grid),
        _opinion_chart(results, grid),
        rank_charts.coverage_chart(grid),
        fit_charts.recovery_chart(own),
        fit_charts.contraction_chart(own),
        fit_charts.cost_chart(own, results),
        fit_charts.convergence_chart(results, colours),
        fit_charts.data_chart(results),
    ]
    return [chart for chart in charts if any(row.panels for row in chart.rows)]


def _draw(results: Results, choice: _Choice, colours: dict[str, str]) -> Charts:
    explained = [
        key_charts.explain(results, results.approaches[label], tint)
        for label, tint in colours.items()
        if results.approaches[label].summary.verdict != "faithful"
    ]
    shown = choice.most_telling(choice.variables, 8 if len(colours) < 5 else 5)
    return {
        "explained": [chart for chart in explained if chart.rows[0].panels],
        "overview": [key_charts.overview(results, [*map(variable_of, shown)], colours)],
        "folded": _charts(results, choice, colours),
    }


def _shown(results: Results) -> object:
    tables = results.ranks, results.fits, results.pairs, results.opinions
    return [
        results.manifest.model_dump_json(),
        [repr(check.finding) for check in results.density_checks],
        [pd.util.hash_pandas_object(table).to_numpy() for table in tables],
    ]


def _rank_in_harm(approach: ApproachResults) -> tuple[int, float]:
    summary, rows = approach.summary, approach.judgement.rows
    harm = 0.0
    if summary.verdict == "unconverged":
        harm = (summary.failed + summary.unconverged) / summary.simulations
    elif summary.verdict == "biased" and summary.worst in rows.index:
        harm = float(distortion(rows)[summary.worst])
    return _WORST_FIRST.index(summary.verdict), -harm


def describe(results: Results) -> dict[str, object]:
    """The template's view of the results, with the worst approaches first."""
    symbol, choice = results.symbol, _Choice(results)
    ordered = sorted(results.approaches.values(), key=_rank_in_harm)
    tints = {label: colour(index) for index, label in enumerate(results.approaches)}
    colours = {each.entry.label: tints[each.entry.label] for each in ordered}
    headline = choice.most_telling(choice.parameters, _HEADLINE_COLUMNS)
    tabled = choice.names if len(choice.names) <= _TABLED else choice.with_elements(_TABLED, 30)
    tabled = list(dict.fromkeys([*choice.variables[:_TABLED], *tabled]))
    approaches = [
        dict(each.entry)
        | asdict(each.summary)
        | {
            "colour": colours[each.entry.label],
            "sentence": wording.sentence(results, each),
            "next_step": advice.next_step(results, each),
            "remarks": wording.remarks(results, each),
            "cells": _cells(each, headline),
            "quantities": each.judgement.rows.filter(tabled, axis=0).to_dict("index"),
            "unmet": each.entry.label in results.unmet,
        }
        for each in ordered
    ]
    charts = kept_or_drawn(
        results.folder, _shown(results), partial(_draw, results, choice, colours)
    )
    by_verdict = groupby(ordered, lambda each: each.summary.verdict)
    return dict(results.manifest) | {
        "partial": results.partial,
        "approaches": approaches,
        "tally": {k: listing([x.entry.label for x in group], 10) for k, group in by_verdict},
        "conditions": wording.conditions(results),
        "reuse": wording.reuse(results),
        "mentions_folder": any("replay DIR" in str(each["next_step"]) for each in approaches),
        "headline": {
            x: symbol(x) + f" ({choice.sizes[x]:,})" * (choice.sizes[x] > 1) for x in headline
        },
        "counts": {
            "variables": len(choice.parameters),
            "quantities": len(choice.names),
            "elements": len(choice.names) - len(choice.variables),
        },
        "symbol": symbol,
        "leading": charts["explained"][:_LEADING],
        "following": charts["explained"][_LEADING:],
        "overview": charts["overview"][0],
        "charts": charts["folded"],
        "failures": _failures(results),
    }

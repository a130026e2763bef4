"""A calibration's page, summary and tables."""

from dataclasses import asdict

import numpy as np

from sbc_dropout.calibration import fit_charts, rank_charts, wording
from sbc_dropout.calibration.check_results import summarise_checks
from sbc_dropout.calibration.cost_wording import full_cost
from sbc_dropout.calibration.rank_charts import Grid, Series
from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.report.exports import write_csv, write_summary
from sbc_dropout.report.files import FIT_COLUMNS, PAGE, RANK_COLUMNS, SUMMARY
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import GUIDE, Chart, colour
from sbc_dropout.stats.accuracy import LEVELS
from sbc_dropout.stats.scores import to_pit

_HEADLINE_COLUMNS = 6
_PANELS_A_CHART = 72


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
            "notes": approach.notes,
            "conditions": approach.conditions,
            "timings": [timing._asdict() for timing in approach.timings],
            "full_size": cost and {"seconds": cost.seconds, "lower_bound": cost.lower_bound},
            "quantities": {k: _nest_coverage(row) for k, row in _quantities(approach).items()},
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


def _quantities(approach: ApproachResults) -> dict[str, dict[str, object]]:
    return approach.quantities.set_index("quantity").to_dict("index")


def _nest_coverage(row: dict[str, object]) -> dict[str, object]:
    plain = {key: value for key, value in row.items() if not key.startswith("coverage")}
    return plain | {
        "coverage": {level: row[f"coverage_{level}"] for level in LEVELS},
        "coverage_range": {
            level: [row[f"coverage_{level}_low"], row[f"coverage_{level}_high"]] for level in LEVELS
        },
    }


def _most_telling(results: Results, names: list[str], count: int) -> list[str]:
    """At most `count` of the names, in their own order: flagged ones, then scalars, first."""
    flagged = results.quantities.groupby("quantity")["flagged"].sum()
    kept = set(sorted(names, key=lambda name: (-flagged[name], "[" in name))[:count])
    return [name for name in names if name in kept]


def _grid(results: Results, names: list[str], colours: dict[str, str]) -> Grid:
    keys = ["approach", "quantity"]
    ranks, pairs = (dict(list(table.groupby(keys))) for table in (results.ranks, results.pairs))
    summaries = results.quantities.set_index(keys)
    return {
        results.symbol(name): [
            Series(label, tint, ranks[key], pairs.get(key, results.pairs[:0]), summaries.loc[key])
            for label, tint in colours.items()
            if (key := (label, name)) in ranks
        ]
        for name in names
    }


def _opinion_chart(results: Results, grid: Grid) -> Chart:
    rng = np.random.default_rng(0)
    rows = []
    for name, ranks in results.opinions.groupby("quantity", sort=False):
        title = results.symbol(str(name))
        theirs = []
        for tool, own in ranks.groupby("tool", sort=False):
            less, count = own["rank"].to_numpy(float), own["max_rank"].to_numpy(float)
            theirs.append((str(tool), GUIDE, to_pit(less, 0, count, rng.random(len(own)))))
        ours = [(s.label, s.colour, s.ranks["pit"].to_numpy()) for s in grid.get(title, [])]
        rows.append(rank_charts.ecdf_row(title, theirs + ours))
    return Chart(
        "A second opinion",
        "In grey, ranks from another tool's own loop, with its own data sets and stock samplers; "
        "ours stand beside them. Read them as the ECDF differences above. They enter no verdict.",
        rows,
    )


def describe(results: Results) -> dict[str, object]:
    """The template's view of the results."""
    labels, symbol = list(results.approaches), results.symbol
    colours = {label: colour(index) for index, label in enumerate(labels)}
    names = list(results.quantities["quantity"].unique())
    parameters = max((each.parameters for each in results.approaches.values()), key=len)
    room = int(np.clip(_PANELS_A_CHART // len(labels), 2, 12))
    drawn = _most_telling(results, names, room)
    grid = _grid(results, drawn, colours)
    own = _grid(results, _most_telling(results, parameters, min(room, 6)), colours)
    charts = [
        rank_charts.ecdf_chart(grid),
        fit_charts.paired_chart(grid),
        rank_charts.histogram_chart(grid),
        _opinion_chart(results, grid),
        rank_charts.coverage_chart(grid),
        fit_charts.recovery_chart(own),
        fit_charts.contraction_chart(own),
        fit_charts.cost_chart(own, results),
        fit_charts.convergence_chart(results, colours, symbol),
        fit_charts.data_chart(results),
    ]
    failures = [
        (*key, len(rows), rows["simulation"].iloc[0])
        for table, owner in ((results.fits, "approach"), (results.opinions, "tool"))
        for key, rows in table.groupby([owner, "error"], sort=False)
    ]
    approaches = [
        dict(approach.entry)
        | asdict(approach.summary)
        | {
            "colour": colours[label],
            "sentence": wording.sentence(results, approach),
            "remarks": wording.remarks(results, approach),
            "quantities": _quantities(approach),
            "unmet": label in results.unmet,
        }
        for label, approach in results.approaches.items()
    ]
    return dict(results.manifest) | {
        "partial": results.partial,
        "approaches": approaches,
        "conditions": wording.conditions(results),
        "reuse": wording.reuse(results),
        "headline": _most_telling(results, parameters, _HEADLINE_COLUMNS),
        "tabled": _most_telling(results, names, 60),
        "counts": {"parameters": len(parameters), "quantities": len(names), "drawn": len(drawn)},
        "symbol": symbol,
        "faults": wording.FAULTS,
        "charts": [chart for chart in charts if any(row.panels for row in chart.rows)],
        "failures": sorted(failures, key=lambda failure: -failure[2]),
    }

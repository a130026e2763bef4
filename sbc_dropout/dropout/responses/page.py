"""An analysis's page, summary and exports."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from sbc_dropout.calibration import page as calibration
from sbc_dropout.comparison import posterior_charts
from sbc_dropout.comparison.exports import write_exports, write_posteriors
from sbc_dropout.comparison.wording import unfitted
from sbc_dropout.dropout.breakoff import page as breakoff
from sbc_dropout.dropout.breakoff.findings import Interval
from sbc_dropout.dropout.breakoff.wording import cautions
from sbc_dropout.dropout.models import describe_priors
from sbc_dropout.dropout.responses import charts, wording
from sbc_dropout.dropout.responses.results import AnalysisResults, BreakoffResults
from sbc_dropout.report.exports import write_csv, write_summary
from sbc_dropout.report.files import PAGE, SUMMARY
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import colour

_DRAWN_PARAMETERS = 16


def write_analysis(results: AnalysisResults | BreakoffResults) -> None:
    write_csv(results.folder / "respondents.csv", results.respondents().round(6))
    if results.breakoff:
        write_csv(results.folder / "breakoff.csv", results.breakoff.table.round(6))
    else:  # An earlier run's would pass for this one's.
        (results.folder / "breakoff.csv").unlink(missing_ok=True)
    responses, counts, curves = results.responses, None, {}
    data = {"data": responses.totals | {"account": responses.account}, "chosen": results.chosen}
    if isinstance(results, BreakoffResults):
        _export_breakoff(results, data)
    else:
        said = {name: wording.cautions(results, name) for name in results.fits}
        write_exports(
            results, said, data | _summarise(results) | {"cautions": said[results.chosen]}
        )
        counts = _describe(results)
        curves = {
            name: (tint, results.fits[name].remaining) for name, tint in _colours(results).items()
        }
    write_page(
        results.folder / PAGE,
        "dropout/responses/page.html",
        r=results,
        totals=responses.totals,
        b=results.breakoff and breakoff.describe(results.breakoff, curves),
        has_counts=bool(counts),
        **(counts or {"settings": {}}),
    )


def _export_breakoff(results: BreakoffResults, data: Mapping[str, object]) -> None:
    found = results.breakoff
    model = results.models.iloc[0].to_dict() | {"parameters": found.parameters.to_dict("index")}
    if found.chains:
        write_posteriors(results.folder, {results.chosen: results.to_datatree()}, results.chosen)
    content = {"breakoff": breakoff.summarise(found), "cautions": cautions(found)}
    models = {"models": {results.chosen: model}}
    write_summary(results.folder / SUMMARY, {**asdict(results.run), **data, **content, **models})


def _colours(results: AnalysisResults) -> dict[str, str]:
    """The second colour is the break-off model's."""
    skips = bool(results.breakoff)
    return {name: colour(k + (skips and k > 0)) for k, name in enumerate(results.models.index)}


def _summarise_counts(results: AnalysisResults) -> dict[str, object]:
    """What the chosen count model says of break-off, if it may say anything."""
    fit, is_sound = results.fits[results.chosen], wording.is_sound(results, results.chosen)
    finish = fit.retention[:, -1]
    return {
        "finish_rate": Interval.around(np.mean(finish), finish)._asdict() if is_sound else None,
        "worst": [page + 1 for page in fit.worst_pages] if is_sound else [],
        "effects": {},
    }


def _summarise(results: AnalysisResults) -> dict[str, object]:
    groups = {
        label: {"fits_data": not fit.failed_checks, "parameters": fit.parameters.to_dict("index")}
        for label, fit in results.groups.items()
    }
    sbc, found = results.posterior_sbc, results.breakoff
    return {
        "breakoff": breakoff.summarise(found) if found else _summarise_counts(results),
        "groups": groups,
        "group_differences": results.differences.to_dict("records"),
        "posterior_sbc": sbc and calibration.summarise(sbc),
    }


def _describe(results: AnalysisResults) -> dict[str, object]:
    colours = _colours(results)
    fit, tint = results.fits[results.chosen], colours[results.chosen]
    survey, symbols = fit.model.survey, fit.model.symbols | {"completion": "share who finish"}

    def symbol(name: str) -> str:
        return symbols.get(name, name)

    drawn = dict(list(fit.draws.items())[-_DRAWN_PARAMETERS:])
    spoken = dict.fromkeys(name for name in (results.chosen, "model3") if name in results.fits)
    rows, is_sound = results.responses.rows, wording.is_sound(results, results.chosen)
    groups = [
        {
            "label": label,
            "colour": colour(index),
            "people": results.responses.starters(label).size,
            "non_starters": int(
                rows["people"][(rows["group"] == label) & (rows["answered"] == 0)].sum()
            ),
            "finish": "–" if group.failed_checks else wording.share(group.retention[:, -1]),
            "fit": group,
        }
        for index, (label, group) in enumerate(results.groups.items())
    ]
    chains, draws = next(iter(fit.draws.values())).shape
    return {
        "spoken": [
            (
                name,
                wording.cautions(results, name),
                (wording.claims(results) if name == results.chosen else [])
                + wording.estimates(results.fits[name]),
            )
            for name in spoken
        ],
        "ranking": wording.ranking_sentence(results),
        "about": wording.ABOUT,
        "unfitted": unfitted(results),
        "colours": colours,
        "symbol": symbol,
        "charts": [
            *([charts.page_chart(results, colours)] if is_sound else []),
            charts.histogram_chart(results, colours),
        ],
        "groups": groups,
        "group_chart": charts.group_chart(results),
        "checks": [
            posterior_charts.prior_chart(
                [posterior_charts.prior_row(results.chosen, drawn, fit.fit.prior, tint, symbol)]
            ),
            posterior_charts.trace_chart(
                [posterior_charts.trace_row(results.chosen, drawn, fit.parameters, tint, symbol)]
            ),
        ],
        "calibration": results.posterior_sbc and calibration.describe(results.posterior_sbc),
        "settings": survey.description
        | {
            "Priors": describe_priors(each.model for each in results.fits.values()),
            "Sampler": f"our tuned sampler on NumPyro's models, {chains} × {draws:,} draws",
        },
    }

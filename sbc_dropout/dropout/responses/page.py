"""An analysis's page, summary and exports."""

from typing import Any

from sbc_dropout.calibration import page as calibration
from sbc_dropout.comparison import posterior_charts
from sbc_dropout.dropout.responses import charts as survey_charts
from sbc_dropout.dropout.responses import wording as survey_wording
from sbc_dropout.dropout.responses.records import AnalysisResults
from sbc_dropout.report.exports import write_csv, write_posteriors, write_summary
from sbc_dropout.report.files import PAGE, SUMMARY
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import colour

_DRAWN_PARAMETERS = 16


def write_analysis(results: AnalysisResults) -> None:
    folder = results.folder
    write_csv(folder / "respondents.csv", results.respondents().round(6))
    write_posteriors(results)
    write_summary(folder / SUMMARY, _summarise(results))
    write_page(folder / PAGE, "analysis.html", **_describe(results))


def _summarise(results: AnalysisResults) -> dict[str, Any]:
    models = {
        name: row | {"parameters": results.fits[str(name)].parameters.to_dict("index")}
        for name, row in results.models.to_dict("index").items()
    }
    groups = {
        label: {"fits_data": fit.check.passed, "parameters": fit.parameters.to_dict("index")}
        for label, fit in results.groups.items()
    }
    sbc = results.posterior_sbc
    return results.run | {
        "data": results.responses.totals | {"account": results.responses.account},
        "chosen": results.chosen,
        "cautions": survey_wording.cautions(results, results.chosen),
        "models": models,
        "groups": groups,
        "group_differences": results.differences.to_dict("records"),
        "posterior_sbc": sbc and calibration.summarise(sbc),
    }


def _describe(results: AnalysisResults) -> dict[str, Any]:
    colours = {name: colour(index) for index, name in enumerate(results.models.index)}
    fit, tint = results.fits[results.chosen], colours[results.chosen]
    survey, symbols = fit.model.survey, fit.model.symbols | {"completion": "share who finish"}

    def symbol(name: str) -> str:
        return symbols.get(name, name)

    drawn = dict(list(fit.draws.items())[-_DRAWN_PARAMETERS:])
    spoken = dict.fromkeys(name for name in (results.chosen, "model3") if name in results.fits)
    groups = [
        {
            "label": label,
            "colour": colour(index),
            "people": results.responses.starters(label).size,
            "finish": survey_wording.share(group.retention[:, -1]),
            "fit": group,
        }
        for index, (label, group) in enumerate(results.groups.items())
    ]
    priors = {
        key: prior for each in results.fits.values() for key, prior in each.model.priors.items()
    }
    priors = {key.partition("_")[0]: prior for key, prior in priors.items()}
    chains, draws = next(iter(fit.draws.values())).shape
    return {
        "r": results,
        "totals": results.responses.totals,
        "spoken": [
            (
                name,
                survey_wording.cautions(results, name),
                survey_wording.estimates(results.fits[name]),
            )
            for name in spoken
        ],
        "ranking": survey_wording.ranking_sentence(results),
        "about": survey_wording.ABOUT,
        "colours": colours,
        "symbol": symbol,
        "charts": [
            survey_charts.histogram_chart(results, colours),
            survey_charts.page_chart(results, colours),
        ],
        "groups": groups,
        "group_chart": survey_charts.group_chart(results) if groups else None,
        "checks": [
            posterior_charts.prior_chart(
                [posterior_charts.prior_row(results.chosen, drawn, fit.prior, tint, symbol)]
            ),
            posterior_charts.trace_chart(
                [posterior_charts.trace_row(results.chosen, drawn, fit.parameters, tint, symbol)]
            ),
        ],
        "calibration": results.posterior_sbc and calibration.describe(results.posterior_sbc),
        "settings": survey.description
        | {
            "Priors": ", ".join(f"{name} ~ {prior}" for name, prior in priors.items()),
            "Sampler": f"NUTS on NumPyro's summed-out models, {chains} × {draws:,} draws",
        },
    }

"""An analysis's page, summary and exports."""

from sbc_dropout.calibration import page as calibration
from sbc_dropout.comparison import posterior_charts
from sbc_dropout.comparison.exports import write_exports
from sbc_dropout.comparison.wording import unfitted
from sbc_dropout.dropout.models import describe_priors
from sbc_dropout.dropout.responses import charts, wording
from sbc_dropout.dropout.responses.results import AnalysisResults
from sbc_dropout.report.exports import write_csv
from sbc_dropout.report.files import PAGE
from sbc_dropout.report.page import write_page
from sbc_dropout.report.panels import colour

_DRAWN_PARAMETERS = 16


def write_analysis(results: AnalysisResults) -> None:
    write_csv(results.folder / "respondents.csv", results.respondents().round(6))
    said = {name: wording.cautions(results, name) for name in results.fits}
    write_exports(results, said, _summarise(results) | {"cautions": said[results.chosen]})
    write_page(results.folder / PAGE, "dropout/responses/page.html", **_describe(results))


def _summarise(results: AnalysisResults) -> dict[str, object]:
    groups = {
        label: {"fits_data": not fit.failed_checks, "parameters": fit.parameters.to_dict("index")}
        for label, fit in results.groups.items()
    }
    sbc = results.posterior_sbc
    return {
        "data": results.responses.totals | {"account": results.responses.account},
        "chosen": results.chosen,
        "groups": groups,
        "group_differences": results.differences.to_dict("records"),
        "posterior_sbc": sbc and calibration.summarise(sbc),
    }


def _describe(results: AnalysisResults) -> dict[str, object]:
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
            "finish": wording.share(group.retention[:, -1]),
            "fit": group,
        }
        for index, (label, group) in enumerate(results.groups.items())
    ]
    chains, draws = next(iter(fit.draws.values())).shape
    return {
        "r": results,
        "totals": results.responses.totals,
        "spoken": [
            (
                name,
                wording.cautions(results, name),
                wording.estimates(results.fits[name]),
            )
            for name in spoken
        ],
        "ranking": wording.ranking_sentence(results),
        "about": wording.ABOUT,
        "unfitted": unfitted(results),
        "colours": colours,
        "symbol": symbol,
        "charts": [
            charts.histogram_chart(results, colours),
            charts.page_chart(results, colours),
        ],
        "groups": groups,
        "group_chart": charts.group_chart(results) if groups else None,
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

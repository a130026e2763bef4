"""An analysis in a survey researcher's words."""

import numpy as np

from sbc_dropout.calibration.wording import show_verdicts
from sbc_dropout.comparison.wording import lead_sentence, show_ranking, unconverged, unsettled
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff.wording import show_breakoff
from sbc_dropout.dropout.responses.results import AnalysisResults, SurveyFit
from sbc_dropout.report.wording import number

ABOUT = {
    "model1": "one chance to quit, one chance to answer",
    "model2": "model1, with an instructed stop",
    "model3": "one chance to quit; answering changes with pages seen",
    "weibull": "model3, with a chance to quit that rises or falls",
    "free_hazard": "a chance to quit for each page, shrunk to the others; answering as in model3",
    "free_overdispersed": "free_hazard, where people differ in how much they skip",
    "overdispersed": "model3, where people differ in how much they skip",
}

_DISAGREEMENT = 0.05
_NEXT = " Check `pages`; if the items had a fixed order, fit the table of their answers instead."


def share(draws: Array) -> str:
    """A share with its 90% interval, to as many places as the interval can bear."""
    low, median, high = np.quantile(draws, (0.05, 0.5, 0.95))
    places = 0 if high - low > 0.05 else 1 if high - low > 0.002 else 2
    return f"{median:.{places}%} ({low:.{places}%} to {high:.{places}%})"


def _amount(draws: Array) -> str:
    low, median, high = (number(x, 3) for x in np.quantile(draws, (0.05, 0.5, 0.95)))
    return f"{median} ({low} to {high})"


def estimates(fit: SurveyFit) -> list[str]:
    draws, survey, said = fit.draws, fit.model.survey, []
    if "omega" in draws:
        said.append(f"ω: {share(draws['omega'])} stop at page {survey.stop_page} as instructed.")
    if "theta" in draws and survey.pages > 1:
        who = "the others" if "omega" in draws else "those still there"
        mean = ", on average" if "a" in draws else ""
        said.append(f"θ: after each page, {share(draws['theta'])} of {who} quit{mean}.")
    if "psi" in draws:
        said.append(f"ψ: people answer {share(draws['psi'])} of the items that they see.")
    else:
        said.append(
            f"β₀ {_amount(draws['beta0'])} and β₁ {_amount(draws['beta1'])}: people who see one "
            f"page answer {share(fit.psi[:, 0])} of their items, and those who see all answer "
            f"{share(fit.psi[:, -1])}."
        )
    if "rho" in draws:
        said.append(f"ρ: two answers of one person have a correlation of {_amount(draws['rho'])}.")
    return said


def is_sound(results: AnalysisResults, name: str) -> bool:
    return bool(results.models.loc[name, ["converged", "fits_data"]].all())


def claims(results: AnalysisResults) -> list[str]:
    """How many finish and where they leave, under the chosen model. A fixed order shows that."""
    fit = results.fits[results.chosen]
    if results.breakoff or fit.model.survey.pages < 2 or not is_sound(results, results.chosen):
        return []
    said = [f"{share(fit.retention[:, -1])} of starters reach the last page."]
    if losses := [f"page {k + 1}, {share(fit.last_page[:, k])}" for k in fit.worst_pages]:
        said.append(
            f"The largest losses, as shares of all starters, come after {'; '.join(losses)}."
        )
    return said


def cautions(results: AnalysisResults, name: str) -> list[str]:
    """Why one model's estimates should not be taken at face value."""
    fit, row = results.fits[name], results.models.loc[name]
    said = unconverged(results, name)
    if not row["fits_data"]:
        opening = f"{name} does not fit these data."
        if (
            len(results.models) > 1
            and not results.models["fits_data"].any()
            and name == results.chosen
        ):
            opening = f"No model fits these data, {name} included."
        said.append(
            f"{opening} It puts {row['misplaced']:.1%} of people at the wrong count, where chance "
            f"explains {row['misplaced_by_chance']:.1%}. Its parameters are a rough "
            "description with intervals that are too narrow, and it can't say where people left or "
            f"how many finished.{_NEXT * opening.startswith('No model')}"
        )
    elif row["check_freedom"] < 2:
        said.append(
            f"With so few distinct counts, there is little that {name} could get wrong. "
            "That it passes the check is weak evidence."
        )
    said += unsettled(name, fit.parameters, lambda key: fit.model.symbols.get(key, key))
    free_cells = fit.model.survey.items - 1
    if row["size"] > free_cells:
        said.append(
            f"{name} has {row['size']} parameters, but the counts can settle only {free_cells}. "
            "They are not all identified, and the priors decide the rest."
        )
    tied = results.models.index[results.models[["tied", "converged", "fits_data"]].all(axis=1)]
    finish = [float(np.median(results.fits[other].retention[:, -1])) for other in tied]
    if name == results.chosen and finish and np.ptp(finish) > _DISAGREEMENT:
        said.append(
            f"Models that predict equally well disagree: they put the share who finish anywhere "
            f"from {min(finish):.0%} to {max(finish):.0%}."
        )
    return said


def ranking_sentence(results: AnalysisResults) -> str:
    models, chosen = results.models, results.chosen
    if chosen == models.index[0]:
        return lead_sentence(models)
    reason = (
        "the simplest that ties with the best" if models["tied"][chosen] else "which fits the data"
    )
    return f"{lead_sentence(models)} The estimates are under {chosen}, {reason}."


def show_analysis(results: AnalysisResults) -> None:
    totals = "{respondents:,} people gave {answers:,} answers; non-starters: {non_starters:,}."
    if results.breakoff:
        show_breakoff(results.breakoff)
    else:
        print(*results.responses.account, sep="\n")
    print(totals.format(**results.responses.totals))
    show_ranking(results)
    said = [ranking_sentence(results), *cautions(results, results.chosen)]
    print(*filter(None, said), f"Under {results.chosen}:", sep="\n")
    print(*claims(results), *estimates(results.fits[results.chosen]), sep="\n")
    if results.posterior_sbc:
        show_verdicts(results.posterior_sbc)

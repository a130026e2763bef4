"""A comparison in plain words."""

import math
from collections.abc import Callable

import pandas as pd

from sbc_dropout.comparison.recovery import Recovery
from sbc_dropout.comparison.recovery_wording import METHODS
from sbc_dropout.comparison.results import ComparisonResults
from sbc_dropout.core.console import show_table
from sbc_dropout.report.wording import describe_reuse, listing, number

_TAIL = 0.1  # of the prior, beyond the posterior's median


def unsettled(model: str, parameters: pd.DataFrame, write: Callable[[str], str]) -> list[str]:
    """Sentences on the parameters that the data do not identify."""
    ridges = {frozenset(pair) for pair in parameters["ridge_with"].items() if pair[1]}
    said = [
        f"In {model}, {listing([write(name) for name in sorted(pair)])} are not separately "
        "identified: the data fix only a combination of them."
        for pair in sorted(ridges, key=sorted)
    ]
    is_wide = ~parameters["identified"] & (parameters["ridge_with"] == "")
    is_pulled = is_wide & ((parameters["prior_below"] - 0.5).abs() > 0.5 - _TAIL)
    if pulled := [write(name) for name in parameters.index[is_pulled]]:
        said.append(
            f"In {model}, the data pull {listing(pulled)} into the prior's tail, but do not "
            f"identify {'them' if pulled[1:] else 'it'} closely. The prior or the model may not "
            "suit these data."
        )
    if len(weak := parameters.index[is_wide & ~is_pulled]):
        share = parameters["prior_share"][weak].min()
        said.append(
            f"In {model}, the data do not identify {listing([write(name) for name in weak])}: "
            f"the posterior is at least {share:.0%} as wide as the prior."
        )
    return said


def lead_sentence(ranking: pd.DataFrame) -> str:
    """Which model LOO prefers, of those that converged."""
    models = ranking[ranking["converged"]]
    if len(models) < 2:
        return ""
    tied, second = list(models.index[models["tied"]]), models.iloc[1]
    lead = f"{number(second['elpd_diff'])} ± {number(second['diff_se'])}"
    if len(tied) > 1:
        return f"LOO can't tell {listing(tied)} apart. {tied[0]} leads by {lead} in elpd."
    doubt = " High Pareto k makes that uncertain." if models["high_pareto_k"][:2].any() else ""
    return f"{tied[0]} predicts best, ahead of {second.name} by {lead} in elpd.{doubt}"


def describe_scheme(results: ComparisonResults) -> str:
    """What cross-validation predicts, if not one observation from all the others."""
    unit = f"'{results.leave_out}'" if results.leave_out else "row"
    if results.forward:
        first = f"the first {results.forward:,}"
        return f"Here LOO predicts each {unit} after {first} from those before it."
    return f"Here LOO leaves out each {unit} whole." if results.leave_out else ""


def evidence_sentence(ranking: pd.DataFrame) -> str:
    """Which model the Bayes factor prefers, of those that have an evidence."""
    models = ranking.dropna(subset="probability").sort_values("log_evidence", ascending=False)
    if models.empty:
        return ""
    first, second = models.iloc[0], models.iloc[1]
    lead = -second["log_bayes_factor"]
    error = math.hypot(*models["log_evidence_se"][:2].fillna(0))
    among = f" Only {listing(list(models.index))} have one." if len(models) < len(ranking) else ""
    if lead <= max(2 * error, math.log(3)):
        return f"The evidence hardly tells {first.name} from {second.name}.{among}"
    is_sayable = lead < math.log(1e6)
    factor = number(float(f"{math.exp(lead):.2g}")) if is_sayable else "over a million"
    favours = f"The evidence favours {first.name} over {second.name}"
    return f"{favours}, by a Bayes factor of {factor}.{among}"


def withheld(results: ComparisonResults, name: str) -> list[str]:
    row = results.models.loc[name]
    is_news = row["evidence_withheld"] and row["converged"]
    return [f"{name} has no evidence: {row['evidence_withheld']}."] if is_news else []


def unfitted(results: ComparisonResults) -> list[str]:
    return [
        f"{name} is not ranked: it gave {error} Raise `timeout` to include it."
        for name, error in results.run.timed_out.items()
    ]


def reuse(results: ComparisonResults) -> str:
    return describe_reuse(results.run.reused, len(results.fits))


def unconverged(results: ComparisonResults, name: str) -> list[str]:
    said = f"{name} did not converge, so its estimates can't be relied on."
    return [] if results.models.loc[name, "converged"] else [said]


def cautions(results: ComparisonResults, name: str) -> list[str]:
    fit, row = results.fits[name], results.models.loc[name]
    said = unconverged(results, name)
    if fit.failed_checks:
        said.append(f"{name} does not reproduce the data's {listing(fit.failed_checks)}.")
    if not fit.fit.checks:
        said.append(f"{name} was not checked against the data, since it generates no `y_rep`.")
    if row["high_pareto_k"]:
        said.append(
            f"{name} leans hard on {row['high_pareto_k']:,} of the observations or groups (Pareto "
            "k above 0.7), and no refit mended that, so its elpd and its error are unsure."
        )
    said += withheld(results, name)
    said += [f"{name} {note}." for note in fit.fit.notes]
    return said + unsettled(name, fit.parameters, str)


def show_ranking(results: ComparisonResults) -> None:
    rows = []
    for name, row in results.models.iterrows():
        ranked = row["elpd_diff"] and row["converged"]
        behind = f"{number(row['elpd_diff'])} ± {number(row['diff_se'])}" if ranked else ""
        flags = [
            {True: "yes", False: "no"}.get(row[flag], "") for flag in ("fits_data", "converged")
        ]
        chance = "–" if math.isnan(row["probability"]) else f"{row['probability']:.1%}"
        by_evidence = number(row["log_evidence"], 5), chance
        rows.append((str(name), number(row["elpd_loo"], 4), behind, *by_evidence, *flags))
    header = "model", "elpd", "behind", "log evidence", "probability", "fits data", "converged"
    show_table(header, rows)
    print(*unfitted(results), reuse(results), sep="\n")


def findings(results: ComparisonResults) -> list[str]:
    models = results.models
    said = [describe_scheme(results), lead_sentence(models), evidence_sentence(models)]
    said += [line for name in results.fits for line in cautions(results, name)]
    return list(filter(None, said))


def show_comparison(results: ComparisonResults) -> None:
    show_ranking(results)
    print(*results.findings, sep="\n")
    if results.recovery:
        show_recovery(results.recovery)


def show_recovery(recovery: Recovery) -> None:
    right = recovery.trials.assign(
        **{x: recovery.trials[x] == recovery.trials["true"] for x in METHODS}
    )
    shares = (
        right.groupby(["size", "true"], sort=False)[list(METHODS)]
        .mean()
        .sort_index(level=0, sort_remaining=False)
    )
    rows = [
        (f"{size:,}", true, *(f"{x:.0%}" for x in row)) for (size, true), row in shares.iterrows()
    ]
    show_table((recovery.unit, "true model", *(f"picked by {x}" for x in METHODS.values())), rows)
    print(*recovery.sentences, sep="\n")

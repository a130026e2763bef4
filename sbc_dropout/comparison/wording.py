"""A comparison in plain words."""

from collections.abc import Callable

import pandas as pd

from sbc_dropout.comparison.results import ComparisonResults
from sbc_dropout.core.console import show_table
from sbc_dropout.report.wording import describe_reuse, listing, number


def unsettled(model: str, parameters: pd.DataFrame, write: Callable[[str], str]) -> list[str]:
    """Sentences on the parameters that the data do not identify."""
    ridges = {frozenset(pair) for pair in parameters["ridge_with"].items() if pair[1]}
    said = [
        f"In {model}, {listing([write(name) for name in sorted(pair)])} are not separately "
        "identified: the data fix only a combination of them."
        for pair in sorted(ridges, key=sorted)
    ]
    weak = parameters.index[~parameters["identified"] & (parameters["ridge_with"] == "")]
    if len(weak):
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
    if len(tied) > 1:
        return f"LOO can't tell {listing(tied)} apart."
    lead = f"{number(second['elpd_diff'])} ± {number(second['diff_se'])}"
    doubt = " High Pareto k makes that uncertain." if models["high_pareto_k"][:2].any() else ""
    return f"{tied[0]} predicts best, ahead of {second.name} by {lead} in elpd.{doubt}"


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
            f"{name} leans hard on {row['high_pareto_k']:,} of the observations (Pareto k above "
            "0.7), so its elpd and its error may flatter it."
        )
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
        rows.append((str(name), number(row["elpd_loo"], 4), behind, *flags))
    show_table(("model", "elpd", "behind", "fits data", "converged"), rows)
    print(*unfitted(results), reuse(results), sep="\n")


def show_comparison(results: ComparisonResults) -> None:
    show_ranking(results)
    print(*(line for name in results.fits for line in cautions(results, name)), sep="\n")

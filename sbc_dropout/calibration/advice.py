"""Where an approach fails, and the next step that the evidence supports, in words."""

import math
import shlex

import numpy as np

from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.core.naming import variable_of
from sbc_dropout.report.wording import listing
from sbc_dropout.stats.trouble import Trouble
from sbc_dropout.stats.verdicts import FEWEST_PAIRS, SMALL_SHIFT

_FITS = {
    "failed": "failed fits",
    "unconverged": "unconverged fits",
    "divergent": "fits with divergences",
    "far off": "fits that are far off",
    "unlike the reference": "fits that differ from the reference",
}
_SEPARATE_MODES = 1.5  # R-hat
_BY_RANKS = 500  # simulations
_APPROXIMATIONS = ("vi", "laplace", "pathfinder")


def name_covariate(results: Results, trouble: Trouble) -> str:
    name = trouble.covariate
    if trouble.is_estimate:
        return f"its estimate of {results.symbol(name)}"
    if name.startswith("|"):
        return f"the true |{results.symbol(name.strip('|'))}|"
    return name if name.startswith("the ") else f"the true {results.symbol(name)}"


def where_it_fails(results: Results, approach: ApproachResults) -> str:
    if (trouble := approach.diagnosis.trouble) is None:
        return ""
    side = f"{'above' if trouble.above else 'below'} {trouble.bound:g}".replace("-", "−")
    region, inside = f"{name_covariate(results, trouble)} {side}", trouble.inside
    if trouble.is_estimate:
        return f"The fault is in the {inside.sum():,} fits with {region}."
    events, rest = trouble.events.mask & trouble.known, ~trouble.events.mask & trouble.known
    hits, others = (events & inside).sum(), (rest & inside).sum()
    share = f"All {hits:,}" if hits == events.sum() else f"{hits:,} of the {events.sum():,}"
    fits = _FITS[trouble.events.kind]
    return f"{share} {fits} have {region}, against {others:,} of the {rest.sum():,} others."


def summarise_trouble(results: Results, approach: ApproachResults) -> dict[str, object] | None:
    if (trouble := approach.diagnosis.trouble) is None:
        return None
    return {
        "quantity": trouble.covariate,
        "above" if trouble.above else "below": trouble.bound,
        "kind": trouble.events.kind,
        "p_value": trouble.p_value,
        "sentence": where_it_fails(results, approach),
    }


def next_step(results: Results, approach: ApproachResults, folder: str = "DIR") -> str:
    """Empty for a faithful approach. A report may be moved, so it does not name its `folder`."""
    summary, check = approach.summary, approach.check
    if summary.verdict == "faithful" or not (summary.simulations or check):
        return ""
    if check and check.flagged:
        step = _mend_model(approach)
    elif summary.verdict == "unconverged":
        step = _mend_sampling(results, approach)
    elif summary.verdict == "biased":
        step = _mend_bias(results, approach)
    else:
        step = _gather_more(approach)
    worst = f"Worst: {results.symbol(summary.worst)}. " if summary.worst else ""
    return f"{worst}Next: {step.replace('replay DIR', f'replay {folder}', 1)}"


def _replay(approach: ApproachResults) -> str:
    simulation = approach.summary.example or 0
    if approach.entry.about.startswith("Fits that were made elsewhere"):
        return f"look at simulation {simulation}"
    return f"run `sbc-dropout replay DIR {shlex.quote(approach.entry.label)} {simulation}`"


def _mend_model(approach: ApproachResults) -> str:
    assert approach.check is not None
    finding = approach.check.finding
    if finding.may_be_filtered:
        return "make the two priors the same, or give your rule for dropping data sets as `keep`."
    places = finding.mismatched or finding.terms or [*finding.impossible]
    return (
        f"compare {listing(places, 3)} with the simulator, and mend it. `sbc-dropout check` or "
        "`check_model` then tells in seconds, with no fit."
    )


def _mend_sampling(results: Results, approach: ApproachResults) -> str:
    fits, summary, trouble = approach.fits, approach.summary, approach.diagnosis.trouble
    if summary.failed > summary.unconverged:
        failures = fits[fits["status"] != "ok"]
        if (failures["status"] == "timeout").mean() > 0.5:
            return f"raise `timeout`, or {_replay(approach)} to see where the time goes."
        if failures["traceback"].isna().all() and not approach.entry.statement:
            given = f"results.simulation({summary.example}, {approach.entry.label!r}).data"
            return f"it raised no error of its own, so see what it makes of `{given}`."
        return f"{_replay(approach)}, which raises the error where a debugger can reach it."
    bad = fits[fits["converged"].eq(False).fillna(False).astype(bool)]
    look = f"To see the chains, {_replay(approach)}."
    diverges = (bad["divergences"].fillna(0) > 0).mean() >= 0.5
    if trouble and _is_small_scale(trouble, approach) and diverges:
        scale = results.symbol(trouble.covariate)
        return (
            f"trouble at a small {scale}, with divergences, is the sign of a funnel. If {scale} is "
            f"the scale of other parameters, write them non-centred, as mean + {scale} × z. {look}"
        )
    if np.isinf(bad["worst_rhat"]).mean() >= 0.5:
        return f"its chains do not move, so check their starts and their steps. {look}"
    if diverges:
        return (
            "its chains diverge, so the posterior has a sharp bend or a funnel. Reparametrise (a "
            f"hierarchy, non-centred), or raise `target_accept`. {look}"
        )
    if bad["worst_rhat"].median() > _SEPARATE_MODES:
        return (
            "its chains stay far apart, as in separate modes. Order or pin what is symmetric, sum "
            f"out discrete latents, or start the chains from the data. {look}"
        )
    return f"its chains mix slowly. Raise `warmup` and `draws`, or reparametrise. {look}"


def _is_small_scale(trouble: Trouble, approach: ApproachResults) -> bool:
    is_positive = bool(np.nanmin(trouble.values) > 0) and not trouble.covariate.startswith(
        ("the ", "|")
    )
    is_hierarchy = any(variable_of(name) != name for name in approach.parameters)
    return is_positive and is_hierarchy and not trouble.above and not trouble.is_estimate


def _mend_bias(results: Results, approach: ApproachResults) -> str:
    faults, worst = approach.judgement.faults, approach.summary.worst
    trouble, fault = approach.diagnosis.trouble, faults.get(worst or "")
    if trouble:
        return f"{_replay(approach)}, the worst in that region, and see what breaks."
    if fault and fault.kind == "strays":
        look = _replay(approach)
        return f"{look}, and compare its draws with the truth. A missed mode is a usual cause."
    if approach.entry.adapter in _APPROXIMATIONS:
        return "this approximation does not suit the posterior. Use `nuts`, or reparametrise."
    if faults.keys() <= {"log_likelihood", "log_density", "distance_from_guess"}:
        return (
            "each parameter is right by itself, so check that the draws keep their correlations "
            "and use all the data."
        )
    name, kind = results.symbol(worst or ""), fault.kind if fault else ""
    suspects = {
        "narrow": "data counted twice, a variance taken for an SD, or a lost correlation",
        "wide": "data that are ignored, or an SD taken for a variance",
    }.get(kind, "an index off by one, another prior, or a lost Jacobian")
    unknown = (
        "" if approach.summary.cause else " The model and the sampler could not be told apart."
    )
    return f"look for {suspects}, where it computes {name}.{unknown}"


def _gather_more(approach: ApproachResults) -> str:
    summary, judgement, entry = approach.summary, approach.judgement, approach.entry
    if judgement.unlearnt and summary.detectable_shift <= SMALL_SHIFT:
        return "add a test quantity that uses the data, such as the log-likelihood."
    if judgement.pairs == "disputed" and entry.reference and not entry.reference.is_automatic:
        return f"give {entry.reference.label} more simulations."
    setting = "max_simulations" if entry.looks else "simulations"
    if judgement.pairs == "too few" and summary.simulations < FEWEST_PAIRS:
        return f"leave `{setting}` out, or raise it to {FEWEST_PAIRS} or more."
    shift = summary.detectable_shift if math.isfinite(summary.detectable_shift) else 5
    needed = 50 * math.ceil(1.1 * max(summary.simulations, 1) * (shift / SMALL_SHIFT) ** 2 / 50)
    if summary.pairs and summary.pairs < summary.simulations:  # More would bring no more pairs.
        needed = max(needed, _BY_RANKS)
    return f"raise `{setting}` to about {min(needed, 10**6):,}. The fits so far are reused."

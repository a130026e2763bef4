"""A calibration in plain words."""

import math
import shlex
from collections import Counter

from sbc_dropout.calibration.advice import next_step, where_it_fails
from sbc_dropout.calibration.cost_wording import find_twin, full_cost, subsample_cost
from sbc_dropout.calibration.manifest import Entry
from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.core.console import show_table
from sbc_dropout.core.naming import variable_of
from sbc_dropout.report.wording import describe_reuse, duration, listing, number
from sbc_dropout.stats.effects import Size
from sbc_dropout.stats.verdicts import FEWEST_PAIRS, SMALL_SHIFT

FAULTS = {
    "high": "too high",
    "low": "too low",
    "wide": "too wide",
    "narrow": "too narrow",
    "strays": "far off at times",
    "coverage": "misses too often",
    "shape": "wrong shape",
}
_BLIND = (
    " No likelihood was tested, so this shows that its intervals are calibrated, but not "
    "that it used all of the data."
)
_FEW, _MOST_NAMED, _MOST_SIMULATIONS = 6, 2, 6


def _estimate(size: Size, unit: str) -> str:
    """Empty for a size that has no interval."""
    low, high = sorted((abs(size.low), abs(size.high)))
    if not math.isfinite(low + high):
        return ""
    if low > 100:
        return f"over 100 {unit}"
    return f"about {number(abs(size.value))} ({number(low)} to {number(high)}) {unit}"


def _fault_clause(results: Results, approach: ApproachResults, quantity: str) -> str:
    fault, name = approach.judgement.faults[quantity], results.symbol(quantity)
    if fault.size and fault.kind in ("high", "low"):
        verb = "overestimates" if fault.kind == "high" else "underestimates"
        size = _estimate(fault.size, "posterior SD")
        clause = f"{verb} {name} by {size}" if size else f"{verb} {name}"
    elif fault.size:
        size = _estimate(fault.size, "times the right width")
        clause = f"makes {name}'s intervals {size or FAULTS[fault.kind]}"
    elif fault.kind == "strays":
        simulations = listing(list(map(str, fault.simulations)), _MOST_SIMULATIONS)
        where = f"simulation{'s' * (len(fault.simulations) > 1)} {simulations}"
        clause = f"is far off for {name} in {where if simulations else 'some fits'}"
    elif fault.kind == "coverage":
        held = approach.quantities.set_index("quantity")["coverage_0.9"][quantity]
        clause = f"gives 90% intervals that hold {name} in only {held:.0%} of fits"
    else:
        clause = f"gets the distribution of {name} wrong"
    return f"{clause} in some of its fits" if fault.region else clause


def _faults(results: Results, approach: ApproachResults) -> str:
    faults, p_values = approach.judgement.faults, approach.judgement.rows.get("p_value")
    # A variable that is flagged as a whole stands for its elements.
    flagged = [x for x in faults if variable_of(x) == x or variable_of(x) not in faults]
    # Derived quantities mostly repeat the parameters' faults.
    parameters = {*approach.parameters, *map(variable_of, approach.parameters)}
    own = [name for name in flagged if name in parameters] or flagged
    named = (sorted(own, key=p_values.get) if len(own) > _FEW else own)[:_MOST_NAMED]
    clauses = [_fault_clause(results, approach, name) for name in named]
    others = [results.symbol(name) for name in flagged if name not in named]
    also = f" Also flagged: {listing(others)}." if others else ""
    return f"{', and '.join(clauses)}.{also}" if clauses else ""


def sentence(results: Results, approach: ApproachResults) -> str:
    """What was found about one approach."""
    cost = full_cost(results, approach)
    said = _finding(results, approach), where_it_fails(results, approach), cost and cost.sentence
    return " ".join(filter(None, said))


def _finding(results: Results, approach: ApproachResults) -> str:
    summary, faults = approach.summary, _faults(results, approach)
    troubles, check = _troubles(results, approach), approach.check
    if check and check.flagged:
        shown = faults and f"In its fits, it {faults}"
        found = "The fault is in the model, whose density does not match the simulator."
        found = found if summary.cause else "Its density does not match the simulator."
        return " ".join(filter(None, (found, check.fault, shown, troubles and f"{troubles}.")))
    if not summary.simulations:
        return "No fit has finished yet."
    if summary.verdict == "unconverged":
        stands = f" As it stands, this approach {faults}" if faults else ""
        errors = approach.fits["error"].dropna()
        first = f" The first failure: {errors.iloc[0][:300]!r}." if len(errors) else ""
        cause = _cause(results, approach)
        return f"{troubles}, so its results can't be relied on.{cause}{stands}{first}"
    if summary.verdict == "biased":
        found = faults[0].upper() + faults[1:] + _blame(approach)
    elif summary.verdict == "inconclusive":
        found = _doubt(results, approach)
    else:
        found = _assurance(results, approach)
    unsound = _why_ranks(results, approach)
    retried = f"{summary.retried:,} of its fits were run again, longer." if summary.retried else ""
    return " ".join(filter(None, (found, troubles and f"{troubles}.", retried, unsound)))


def _blame(approach: ApproachResults) -> str:
    if approach.summary.cause != "sampler":
        return ""
    sampler = "the sampler" if approach.check else "this function"
    return f" The fault is in {sampler}: the model's density matches the simulator."


def _troubles(results: Results, approach: ApproachResults) -> str:
    summary = approach.summary
    failed = f"{summary.failed:,} failed"
    troubles = [f"{summary.unconverged:,} did not converge"] if summary.unconverged else []
    troubles += [failed] if summary.failed else []
    return f"Of {summary.simulations:,} fits, {listing(troubles)}" if troubles else ""


def _assurance(results: Results, approach: ApproachResults) -> str:
    summary = approach.summary
    counts = Counter(map(variable_of, approach.parameters))
    names = listing([results.symbol(x) + f" ({n:,})" * (n > 1) for x, n in counts.items()])
    share = number(100 * summary.detectable_share)
    blind = not approach.judgement.tests_data
    return (
        f"Recovers {names}. A shift of {number(summary.detectable_shift)} posterior SD would "
        f"probably have been seen, and so would a fault that makes gross errors in {share}% of "
        f"data sets; a rarer fault could have been missed.{_BLIND * blind}"
    )


def _doubt(results: Results, approach: ApproachResults) -> str:
    summary, judgement, reference = approach.summary, approach.judgement, approach.entry.reference
    if judgement.disputed and reference and not reference.is_automatic:
        names = listing([results.symbol(name) for name in judgement.disputed])
        return (
            f"It differs from {reference.label} in {names}{_largest_gap(results, approach)}, so "
            "one of the two is wrong, but the truths can't yet tell which. More simulations of "
            f"{reference.label} would."
        )
    if judgement.unlearnt and summary.detectable_shift <= SMALL_SHIFT:
        return (
            f"No fault was found, but its draws of {listing(list(judgement.unlearnt))} don't "
            "follow the truths, so they may be the prior's. Only a test quantity that uses the "
            "data, such as the log-likelihood, can tell."
        )
    shifts = approach.quantities.set_index("quantity")["detectable_shift"][approach.parameters]
    if not math.isfinite(summary.detectable_shift):
        return f"No fault was found, but {summary.simulations:,} fits are too few to show one."
    found, shift = "proved" if judgement.disputed else "found", number(summary.detectable_shift)
    text = (
        f"No fault was {found}, but {summary.simulations:,} fits would probably miss a shift of "
        f"{results.symbol(shifts.idxmax())} below {shift} posterior SD. "
        f"More simulations are needed to rule out {SMALL_SHIFT}."
    )
    if reference and judgement.pairs == "counted" and summary.pairs and _is_named(reference):
        return (
            f"{text} It agrees with {reference.label}, which proves no more than is proved of that."
        )
    return text


def _largest_gap(results: Results, approach: ApproachResults) -> str:
    """Of the disputed quantities, the parameter that lies furthest from the reference's."""
    pairs = approach.pairs[approach.pairs["quantity"].isin(approach.judgement.disputed)]
    own = pairs[pairs["quantity"].isin(approach.parameters)]
    gaps = (own if len(own) else pairs).groupby("quantity")[["offset", "ratio"]].median()
    name = (gaps["offset"].abs() + (gaps["ratio"] - 1).abs()).fillna(0).idxmax()
    offset, ratio = gaps.loc[name]
    return (
        f" (its {results.symbol(name)} is typically {number(abs(offset))} posterior SD "
        f"{'higher' if offset > 0 else 'lower'}, and {number(ratio)} times as wide)"
    )


def conditions(results: Results) -> list[str]:
    """Each once. One that is about approaches, and not the study, names them."""
    holders: dict[str, list[str]] = {}
    for label, approach in results.approaches.items():
        for condition in approach.conditions:
            holders.setdefault(condition, []).append(label)
    owned = [approach.check for approach in results.approaches.values()]
    # A fault of the study's own model concerns all approaches, though none of them fits it.
    unowned = (x for x in results.density_checks if x.flagged and not any(x is y for y in owned))
    return [check.sentence for check in unowned] + [
        f"{listing(labels)}: {text}" if text.startswith(("It ", "Its ")) else text
        for text, labels in holders.items()
    ]


def _is_named(reference: Entry) -> bool:
    return not (reference.is_exact or reference.is_automatic)


def _why_ranks(results: Results, approach: ApproachResults) -> str:
    """Why pairs with a reference could not prove it faithful."""
    reference, check = approach.entry.reference, approach.reference_check
    summary, status = approach.summary, approach.judgement.pairs
    if reference and status == "unsound":
        named = f", {reference.label}," if _is_named(reference) else ""
        return f"Its pairs were set aside, because the reference{named} fails its own tests."
    if summary.verdict == "biased":
        return ""
    alone = "So ranks alone decide, which takes about 500 fits."
    if reference and status == "doubted" and not summary.pairs:
        why = "the reference was always in doubt, or the simulator does not follow its seed"
        return f"No fit could be compared: {why}. {alone}"
    if reference and status == "doubted":
        asked = summary.pairs + summary.pairs_left_out
        return (
            f"The reference was in doubt in {summary.pairs_left_out:,} of {asked:,} fits. {alone}"
        )
    if reference and reference.is_automatic and status == "disputed":
        names = listing([results.symbol(name) for name in approach.judgement.disputed])
        return f"It differs from the reference in {names}, which may have missed a mode. {alone}"
    if status == "too few" and summary.pairs + summary.pairs_left_out < FEWEST_PAIRS:
        return f"Agreement with the reference counts only from {FEWEST_PAIRS} simulations."
    if status == "too few":
        return f"A few of its fits are far off, perhaps by a rare fault. {alone}"
    if reference or not check or not (check.flagged or check.detectable_shift > SMALL_SHIFT):
        return ""
    if check.finding.unavailable:
        return f"{check.sentence} {alone}"
    why = "does not match the simulator" if check.flagged else "could not be checked closely enough"
    return f"It has no reference, since the density of {check.model} {why}. {alone}"


def _cause(results: Results, approach: ApproachResults) -> str:
    """Whether an approach that did not converge fails by its sampler or by its model."""
    if not (twin := find_twin(results, approach)):
        return ""
    model = {
        "biased": " That model is itself biased, so a better sampler is no cure.",
        "faithful": " The model is right.",
    }.get(twin.summary.verdict, "")
    return f" The sampler is the cause: {twin.entry.label}, the same model, converges.{model}"


def remarks(results: Results, approach: ApproachResults) -> list[str]:
    """What else a reader should know of one approach."""
    summary, entry = approach.summary, approach.entry
    said = [subsample_cost(results, approach)]
    if cost := full_cost(results, approach):
        said.append(cost.basis)
    for note, times in approach.notes.items():
        said.append(f"In {times:,} of {summary.simulations:,} fits it {note}.")
    if summary.divergences:
        said.append(f"Divergences: {summary.divergences:,}, in {summary.divergent:,} of its fits.")
    if entry.reference and (summary.pairs or summary.pairs_left_out):
        other = entry.reference.label
        reference = "the reference posterior" if other == "reference" else other
        left = f", and {summary.pairs_left_out} left out because the reference was in doubt"
        said.append(
            f"{summary.pairs:,} fits were compared with {reference}"
            f"{left if summary.pairs_left_out else ''}."
        )
    if entry.follow_ups:
        said.append(f"So were {len(entry.follow_ups)} more, from where its ranks looked worst.")
    if approach.check and not approach.check.flagged:
        said.append(approach.check.sentence)
    if entry.looks:
        cap = entry.looks[-1]
        said.append(
            f"It ran in rounds, and reached its cap of {cap:,} simulations."
            if entry.simulations == cap
            else f"It stopped once its verdict was sure, short of its cap of {cap:,} simulations."
        )
    if summary.rejected:
        said.append(
            f"{summary.rejected:,} data sets overflowed or failed `keep`, and were redrawn."
        )
    return list(filter(None, [*said, entry.caveat]))


def reuse(results: Results) -> str:
    summaries = [approach.summary for approach in results.approaches.values()]
    if any(summary.reused is None for summary in summaries):
        return ""
    reused = sum(summary.reused or 0 for summary in summaries)
    return describe_reuse(reused, sum(summary.simulations for summary in summaries))


def _in_full(results: Results, approach: ApproachResults) -> str:
    said = (
        sentence(results, approach),
        next_step(results, approach, shlex.quote(str(results.folder))),
    )
    return f"{approach.entry.label} is {approach.summary.verdict}. {' '.join(said)}".strip()


def findings(results: Results) -> list[str]:
    return [_in_full(results, each) for each in results.approaches.values()]


def objections(results: Results) -> list[str]:
    """Why a test suite should fail."""
    return [
        _in_full(results, approach)
        for approach in results.approaches.values()
        if approach.summary.verdict not in (approach.entry.expect or ("faithful",))
    ]


def show_verdicts(results: Results) -> None:
    """The last lines of a run in the terminal."""
    rows = []
    for label, approach in results.approaches.items():
        summary = approach.summary
        what = f"{summary.model}; {summary.sampler}. " if summary.model else ""
        cost = f"{summary.simulations:,}", duration(summary.seconds_per_fit)
        rows.append((label, summary.verdict, *cost, what + sentence(results, approach)))
    show_table(("approach", "verdict", "fits", "a fit", "finding"), rows)
    for label, approach in results.approaches.items():
        if step := next_step(results, approach, shlex.quote(str(results.folder))):
            print(f"{label}: {step}")
    for line in filter(None, (*conditions(results), reuse(results))):
        print(line)
    for label, errors in results.fits.dropna(subset="error").groupby("approach")["error"]:
        if results.approaches[str(label)].summary.verdict != "unconverged":
            print(f"{label}'s first failure: {errors.iloc[0][:300]!r}")
    if results.partial:
        print("This run is partial. Run its experiment again to go on.")
    for label in results.unmet:
        approach = results.approaches[label]
        expected = " or ".join(approach.entry.expect)
        print(f"Expected {label} to be {expected}, but it is {approach.summary.verdict}.")

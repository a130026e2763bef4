"""A calibration's stages: the density check, then rounds of fits until each verdict is sure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sbc_dropout.calibration import rounds
from sbc_dropout.calibration.checking import check_densities
from sbc_dropout.calibration.judging import (
    Judged,
    find_follow_ups,
    find_troubled,
    judge_approaches,
)
from sbc_dropout.calibration.manifest import CheckEntry
from sbc_dropout.calibration.plan import Approach, Plan, Statement
from sbc_dropout.engine.running import Engine
from sbc_dropout.stats.density_check import BUDGET_IN_RUN, DensityFinding
from sbc_dropout.stats.evidence import Judgement
from sbc_dropout.stats.verdicts import SMALL_SHIFT

type _Checks = Mapping[str, tuple[CheckEntry, DensityFinding]]  # by key


def conduct(plan: Plan, engine: Engine) -> Plan:
    """Make the fits, and return the plan as it ended. No choice depends on the workers."""
    checks = check_densities(plan.statements, plan.checked_simulations, engine, BUDGET_IN_RUN)
    plan = replace(plan, approaches=tuple(_checked(x, checks, plan) for x in plan.approaches))
    while True:
        plan = _fit(_fit_ahead(plan, engine), engine)
        if not any(approach.may_go_on for approach in plan.approaches):
            return plan
        judgements = judge_approaches(engine.store, plan.manifest(1))
        if (following := _next_round(plan, judgements)) is None:
            return plan
        plan = following


def _checked(approach: Approach, checks: _Checks, plan: Plan) -> Approach:
    """The study's model is the first choice of reference, since all approaches can share it."""
    found = _available((approach.study, approach.own), checks) if plan.makes_reference else []
    sound = [x for x in found if x[2].detectable_shift <= SMALL_SHIFT and not x[2].flagged]
    if found:
        approach = replace(approach, reference_check=(sound or found)[0][1])
    if sound:
        approach = replace(approach, automatic=sound[0][0].reference)
    for _, entry, finding in _available([approach.own], checks):
        approach = replace(approach, check=entry)
        if finding.flagged and approach.looks:
            count = min(rounds.TO_ILLUSTRATE, approach.simulations)
            approach = replace(approach, simulations=count, stopped=True)
    return approach


def _available(
    statements: Iterable[Statement | None], checks: _Checks
) -> list[tuple[Statement, CheckEntry, DensityFinding]]:
    return [(x, *checks[x.check.key]) for x in statements if x and x.check.key in checks]


def _fit_ahead(plan: Plan, engine: Engine) -> Plan:
    """The approaches go before an automatic reference. It could not change the verdict of one that
    is unconverged, and would cost the most there."""
    moving = [x.label for x in plan.approaches if plan.is_automatic(x) and not x.stopped]
    if not moving:
        return plan
    ahead = _holding_back(plan, moving)
    manifest = ahead.manifest(engine.workers.slots())
    engine.run(ahead.orders(), manifest.model_dump_json())
    troubled = find_troubled(engine.store, manifest)
    return _holding_back(plan, [label for label in moving if label in troubled])


def _holding_back(plan: Plan, labels: Sequence[str]) -> Plan:
    approaches = (
        x if x.stopped else replace(x, is_unpaired=x.label in labels) for x in plan.approaches
    )
    return replace(plan, approaches=tuple(approaches))


def _fit(plan: Plan, engine: Engine) -> Plan:
    manifest = plan.manifest(engine.workers.slots())
    engine.run(plan.orders(), manifest.model_dump_json())
    if plan.follows_up:
        plan = plan.with_follow_ups(find_follow_ups(engine.store, manifest))
        engine.run(plan.follow_up_orders(), plan.manifest(manifest.workers).model_dump_json())
    return plan


def _next_round(plan: Plan, judged: Mapping[str, Judged]) -> Plan | None:
    unsure = [x.label for x in plan.approaches if x.may_go_on and _needs_more(x, judged[x.label])]
    if not unsure:
        return None
    approaches = (_advanced(x, judged[x.label].judgement, plan, unsure) for x in plan.approaches)
    return replace(plan, approaches=tuple(approaches))


def _needs_more(approach: Approach, judged: Judged) -> bool:
    may_locate = judged.diagnosis.is_worth_more_fits and approach.simulations < rounds.TO_LOCATE
    return may_locate or not judged.judgement.is_sure


def _advanced(
    approach: Approach, judgement: Judgement, plan: Plan, unsure: Sequence[str]
) -> Approach:
    # What the others' pairs prove depends on what is proved of the approach that they are held to.
    is_needed = plan.is_named_reference(approach) and judgement.verdict == "faithful"
    if not (approach.may_go_on and (approach.label in unsure or is_needed)):
        return replace(approach, stopped=True)
    if judgement.has_outliers:
        approach = replace(approach, most_pairs=rounds.PAIRS_FOR_OUTLIERS)
    if judgement.pairs_are_futile and (reference := plan.reference_for(approach)):
        approach = replace(approach, most_pairs=reference.simulations)
    return replace(approach, simulations=min(n for n in approach.looks if n > approach.simulations))

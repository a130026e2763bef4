"""Break-off in a survey researcher's words."""

import pandas as pd

from sbc_dropout.dropout.breakoff.findings import Breakoff, Interval
from sbc_dropout.dropout.breakoff.observed_wording import shorten
from sbc_dropout.dropout.reading.reader import BLANK
from sbc_dropout.report.wording import listing, number

_NOTABLE = 0.02  # a share of starters whose finishing rests on the model


def share(found: Interval) -> str:
    places = 0 if found.high - found.low > 0.03 else 1
    return "{1:.{0}%} ({2:.{0}%} to {3:.{0}%})".format(places, *found).replace("nan%", "–")


def points(found: Interval) -> str:
    places = 0 if found.high - found.low > 0.04 else 1 if found.high - found.low > 0.004 else 2
    mean, low, high = (f"{100 * x:+z.{places}f}".replace("-", "−") for x in found)
    return f"{mean} points ({low} to {high})"


def answers(found: Breakoff) -> dict[str, str]:
    """By question."""
    said = {
        "How many finish?": _finishing(found),
        "Where are the losses?": _losses(found),
        "Do the groups differ?": " ".join(_groups(found) + _effects(found)),
        "What would mending the worst gain?": _gain(found),
    }
    return {question: text for question, text in said.items() if text}


def _place(step: int | str) -> str:
    return f"'{shorten(step)}'" if isinstance(step, str) else f"page {step}"


def _finishing(found: Breakoff) -> str:
    design, (start, finish, of_all) = found.design, found.everyone
    seen = found.reached_the_end
    if not found.can_show_leaving:
        return (
            "A survey of one step can't show that. Leave `pages` out, or name a `finished` column."
        )
    end = "on the last page" if design.has_pages else "at the end"
    if found.finish_rate is None:
        said = [f"Of the {finish.people:,} starters, {seen:.0%} gave an answer {end}."]
    else:
        said = [f"{share(found.finish_rate)} of the {finish.people:,} starters finish."]
    if never := start.people - finish.people:
        said.append(f"Another {never:,} ({never / start.people:.0%} of all) answered nothing")
        said[-1] += f", so {of_all.interval.mean:.0%} of all finish." if found.finish_rate else "."
    if "finished" in design.responses.rows:
        return " ".join([*said, "That is by the export's own marker."])
    if "last_page" in design.responses.rows:
        return " ".join(
            [*said, "That counts all who reached the export's last page, submitted or not."]
        )
    marker = design.responses.marker_hint or "the export's `finished` column"
    if design.branch_ends:
        ends = listing(list(map(_place, design.branch_ends)))
        branch = f"Nobody who went on was asked {ends}, so those who stop there count as finishers"
        return " ".join([*said, f"{branch}; {marker} would tell."])
    if found.in_doubt:
        said.append(f"But {found.in_doubt:.0%} of starters may only have skipped the last items.")
    if found.finish_rate and found.finish_rate.mean - seen > _NOTABLE:
        said.append(
            f"Only {seen:.0%} gave an answer {end}; the model takes the others to have skipped."
        )
    doubt = "Anyone who was screened out or routed to the end looks as if they left"
    return " ".join([*said, *([] if found.is_marked else [f"{doubt}; {marker} would tell."])])


def _describe_loss(step: int | str, left: float, hazard: float) -> str:
    return f"{_place(step)} ({left:,.0f}, or {hazard:.{int(hazard < 0.1)}%} of those there)"


def _losses(found: Breakoff) -> str:
    worst, losses = found.worst, found.losses
    if worst.empty:
        return "Nobody is seen to leave after starting." * found.can_show_leaving

    def describe(rows: pd.DataFrame) -> str:
        return listing([_describe_loss(x.step, x.left, x.hazard) for x in rows.itertuples()])

    verb = "are lost" if found.finish_rate else "give no answer"
    skipped = found.everyone.finish.interval.mean - found.reached_the_end > _NOTABLE / 4
    by_model = " That leaves out those who seem only to have skipped." * bool(skipped)
    standing = losses[losses["stands_out"]].nlargest(len(worst), "left")
    if len(standing):
        rest = f" The usual share is {number(100 * found.usual_hazard)}%."
        return f"Unusually many {verb} after {describe(standing)}.{rest}{by_model}"
    opening = "No step stands out from the others. " * (len(losses) > 1)
    return f"{opening}Most {verb} after {describe(worst)}.{by_model}"


def _gain(found: Breakoff) -> str:
    if (gain := found.gain) is None:
        return ""
    finish = found.everyone.finish
    usual = f"only the usual {number(100 * gain.usual)}%" if gain.usual >= 1e-5 else "nobody"
    return (
        f"If {_place(gain.step)} lost {usual}, about "
        f"{gain.finishers:,.0f} more would finish: "
        f"{(finish.hits + gain.finishers) / finish.people:.0%} of starters. "
        "That assumes that those saved would go on as the others did, so it is likely too hopeful."
    )


def _verdict(difference: Interval) -> str:
    """Clear is about 2.6 standard errors, since a 90% interval misses 0 one time in ten."""
    if not difference.low * difference.high > 0:
        return "no clear difference"
    nearer = min(abs(difference.low), abs(difference.high))
    return "a clear difference" if nearer > 0.37 * abs(difference.mean) else "weak evidence"


def _groups(found: Breakoff) -> list[str]:
    groups = [(label, group) for label, group in found.groups.items() if label != BLANK]
    blank = found.groups.get(BLANK)
    late = "If the survey asked it, those who left earlier are missing, and these rates too high."
    caution = [f"The group is blank for {blank.start.people:,} people. {late}"] if blank else []
    if len(groups) < 2:
        return caution
    verb = "finish" if found.finish_rate else "answer at the end"
    said = [
        f"In {label}, {x.finish.hits:,.0f} of {x.start.people:,} {verb}"
        + (f" and {never:,} never start" if (never := x.start.people - x.finish.people) else "")
        + (f"; {share(x.finish.interval)} of starters." if x.finish.people else ".")
        for label, x in groups[:4]
    ]
    (first, baseline), *others = groups[:4]
    for label, x in others:
        gap = x.finish_of_all.less(baseline.finish_of_all)
        said.append(
            f"Counting everyone, {label} against {first} is {points(gap)}: {_verdict(gap)}."
        )
    return said + caution + ["The report has every group."] * (len(groups) > 4)


def _effects(found: Breakoff) -> list[str]:
    said = []
    rows = found.effects[found.effects["level"] != BLANK]
    for x in rows[:4].itertuples() if found.converged else ():
        what = f"Each unit of {x.covariate}"
        if isinstance(x.level, str):
            what = f"Among starters, {x.covariate} {x.level} against {x.baseline}"
        ratio = f"{number(x.hazard_ratio, 3)} ({number(x.low, 3)} to {number(x.high, 3)})"
        change = Interval(x.completion, x.completion_low, x.completion_high)
        finishing = f", and changes finishing by {points(change)}" if pd.notna(change.mean) else ""
        said.append(f"{what} multiplies the hazard of leaving by {ratio}{finishing}.")
    return said


def cautions(found: Breakoff) -> list[str]:
    return _doubt_by_marker(found) + _doubt_of_model(found)


def _doubt_by_marker(found: Breakoff) -> list[str]:
    if (marked := found.contrary_marker) is None:
        return []
    return [
        f"The export's own marker says that {marked:.0%} of starters finish, and the answers "
        f"alone give another share. Set {found.design.responses.marker_hint} to use the marker."
    ]


def _doubt_of_model(found: Breakoff) -> list[str]:
    only = "So all that is said of who left where is counted from the file."
    if not found.chains:
        return [f"The model was not fitted within the `timeout`. {only}"]
    if not found.converged:
        return [f"The model did not converge. {only}"]
    if found.fits_data:
        return []
    return [
        f"The model fails its check: it misplaces the last answers of {found.misplaced:.1%} of "
        f"starters, beyond what chance explains. {only}"
    ]


def show_breakoff(found: Breakoff) -> None:
    print(*cautions(found), *(f"{ask} {text}" for ask, text in answers(found).items()), sep="\n")

"""What the density check finds, for users."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sbc_dropout.calibration.checking import load_finding, load_seconds
from sbc_dropout.calibration.manifest import CheckEntry
from sbc_dropout.engine.store import Store
from sbc_dropout.report.wording import listing, number
from sbc_dropout.stats.density_check import DensityFinding, Symptom

if TYPE_CHECKING:
    import pandas as pd

_PRIOR_FAULTS = {
    "shift": ("lies too high", "lies too low"),
    "width": ("is too narrow or misplaced", "is too wide"),
    "stretch": ("is too wide", "is too narrow"),
}
_POSTERIOR_FAULTS = {
    "shift": ("comes out too high", "comes out too low"),
    "width": ("is held too tightly, or in the wrong place", "is held too loosely"),
    "stretch": ("is pushed away from its typical value", "is pulled toward its typical value"),
}
_FILTERED = (
    " Only the prior differs, and no posterior was seen to. So either the two priors differ, or "
    "data sets were thrown away before we got them, which does no harm. If so, supply them all, "
    "and give the rule as `keep`."
)


@dataclass(frozen=True, repr=False)
class DensityCheck:
    """Whether one model's log density matches the simulator."""

    model: str
    finding: DensityFinding
    seconds: float  # on one core, compilation included

    @staticmethod
    def load(store: Store, entry: CheckEntry) -> DensityCheck:
        return DensityCheck(entry.model, load_finding(store, entry), load_seconds(store, entry))

    @property
    def flagged(self) -> bool:
        return self.finding.flagged

    @property
    def suspects(self) -> list[str]:
        """Parameters, the likeliest first."""
        return list(self.finding.suspects)

    @property
    def terms(self) -> list[str]:
        """The terms of the density that hold the first suspect's fault."""
        return list(self.finding.terms)

    @property
    def simulations(self) -> int:
        return self.finding.simulations

    @property
    def detectable_shift(self) -> float:
        """In posterior SDs, for the parameter that it sees worst."""
        return self.finding.detectable_shift

    @property
    def failures(self) -> pd.DataFrame:
        """A row for each test that failed."""
        import pandas as pd

        rows = [
            (x.probe.name, x.probe.kind, x.statistic, x.effect, x.p_value, _fault(x))
            for x in self.finding.symptoms
        ]
        columns = ["parameter", "direction", "statistic", "effect", "p_value", "fault"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def sentence(self) -> str:
        finding = self.finding
        if finding.unavailable:
            return f"The density of {self.model} was not checked: {finding.unavailable}."
        if finding.flagged:
            return f"The density of {self.model} does not match the simulator. {self.fault}"
        apart = "" if finding.tests_prior else " Its prior was tested only as part of the whole."
        seen = f"A shift of {number(finding.detectable_shift)} posterior SD would probably have"
        if not finding.detectable_shift < 1:
            return f"The density of {self.model} shows no fault, but the check could see little."
        return (
            f"The density of {self.model} matches the simulator in {finding.simulations:,} "
            f"simulations. {seen} been seen.{apart}"
        )

    @property
    def fault(self) -> str:
        """What is wrong, if it is flagged."""
        finding = self.finding
        said = [
            f"{name[0].upper()}{name[1:]} rules out {share:.0%} of the simulations."
            if name not in finding.suspects
            else f"It rules out the true {name} in {share:.0%} of the simulations."
            for name, share in list(finding.impossible.items())[:2]
        ]
        if finding.mismatched:  # That is exact, and may be what upsets the rest.
            names = listing(finding.mismatched)
            said.append(
                f"From the same parameters, it computes another {names} than the simulator."
            )
            others = [name for name in finding.suspects if name not in finding.mismatched]
            said += [f"Other suspects: {listing(others)}."] * bool(others)
        elif finding.symptoms:
            first = finding.symptoms[0].probe.variable
            own = [x for x in finding.symptoms if x.probe.variable == first]
            said.append(f"The likeliest suspect is {first}: {_fault(_most_telling(own))}.")
            said += [f"Look at {listing(finding.terms, 4)}."] * bool(finding.terms)
            others = [name for name in finding.suspects if name != first]
            said += [f"Other suspects: {listing(others)}."] * bool(others)
        return " ".join(said) + _FILTERED * finding.may_be_filtered

    def as_summary(self) -> dict[str, object]:
        return {
            "flagged": self.flagged,
            "suspects": self.suspects,
            "terms": self.terms,
            "simulations": self.simulations,
            "seconds": self.seconds,
            "detectable_shift": self.detectable_shift,
            "sentence": self.sentence,
        }

    def __repr__(self) -> str:
        return self.sentence


def _most_telling(symptoms: Sequence[Symptom]) -> Symptom:
    """A wrong prior upsets the posterior too, and a shift upsets the other statistics."""

    def weight(symptom: Symptom) -> tuple[bool, float]:
        favour = 1.5 if symptom.statistic == "shift" else 1.0
        return symptom.probe.kind == "prior", favour * abs(symptom.effect)

    return max(symptoms, key=weight)


def _fault(symptom: Symptom) -> str:
    name, negative = symptom.probe.name, symptom.effect < 0
    if symptom.probe.kind == "prior":
        return f"the prior for {name} {_PRIOR_FAULTS[symptom.statistic][negative]}"
    return f"{name} {_POSTERIOR_FAULTS[symptom.statistic][negative]}"


def summarise_checks(checks: Sequence[DensityCheck]) -> dict[str, object] | None:
    """Of all that ran, together; and each by its model."""
    if not (ran := [check for check in checks if not check.finding.unavailable]):
        return None
    return {
        "flagged": any(check.flagged for check in ran),
        "suspects": list(dict.fromkeys(name for check in ran for name in check.suspects)),
        "simulations": min(check.simulations for check in ran),
        "seconds": sum(check.seconds for check in ran),
        "models": [{"model": check.model} | check.as_summary() for check in ran],
    }

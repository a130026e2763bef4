"""A calibration as jobs for the engine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from sbc_dropout.calibration.adapters import Adapter, SampledModel, UserFunction
from sbc_dropout.calibration.manifest import Entry, Manifest, Subject
from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.core.protocols import Study
from sbc_dropout.core.records import Settings, Simulation
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.software import job_key, software_versions

_USUAL_PAIRS = 40
_RUNNER = Builtin("sbc_dropout.calibration.runner", "CalibrationRunner")


@dataclass(frozen=True)
class Job:
    """All that determines a series of fits."""

    seed: int
    study: Study
    adapter: Adapter
    settings: Settings
    tools: dict[str, str] = field(default_factory=dict)  # versions beyond the usual libraries

    @cached_property
    def key(self) -> str:
        return job_key(self.seed, self.study, self.adapter, self.settings, self.tools)

    @property
    def has_user_code(self) -> bool:
        own = isinstance(self.adapter, UserFunction) or "model" in self.settings.options
        return own or self.study.has_user_code

    def simulate(self, index: int) -> Simulation:
        try:
            rng = stream(self.seed, "simulate", index)
            return self.study.simulate(index, rng, self.settings.size)
        except Exception as error:  # The study's fault, so no approach may be blamed for it.
            raise SetupError(f"simulation {index} could not be made. {describe(error)}") from None


class Description(NamedTuple):
    """How a report speaks of an approach."""

    model: str = ""
    sampler: str = ""
    about: str = ""
    caveat: str = ""
    twin: str = ""  # the adapter that states the same model for a sound sampler
    statement: str = ""  # equal for approaches that give one model to different samplers


@dataclass(frozen=True)
class Approach:
    label: str
    job: Job
    simulations: int
    timeout: float | None = None
    expect: tuple[str, ...] = ()
    description: Description = field(default_factory=Description)
    follow_ups: tuple[int, ...] = ()  # further simulations for its reference to fit
    timings: tuple["Approach", ...] = ()  # itself at other sizes and lengths


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    subject: Subject
    approaches: tuple[Approach, ...]
    reference: Approach | None = None
    pairs: int | None = None  # the most for any approach; by default 40, or all of a named one
    opinions: tuple[Approach, ...] = ()  # other tools' calibrations, shown beside ours

    @property
    def names_reference(self) -> bool:
        return (
            any(approach.job is self.reference.job for approach in self.approaches)
            if self.reference
            else False
        )

    @property
    def follows_up(self) -> bool:
        """Whether we may choose further pairs: with our own reference, and no number given."""
        return self.reference is not None and self.pairs is None and not self.names_reference

    def reference_for(self, approach: Approach) -> Approach | None:
        """The reference on the approach's own subsample."""
        if self.reference is None or self.pairs == 0:
            return None
        settings = replace(self.reference.job.settings, size=approach.job.settings.size)
        job = replace(self.reference.job, settings=settings)
        if job.key == approach.job.key:
            return None
        fitted = [each.simulations for each in self.approaches if each.job.key == job.key]
        usual = max([_USUAL_PAIRS, *fitted]) if self.names_reference else _USUAL_PAIRS
        count = min(self.pairs or usual, approach.simulations)
        return replace(self.reference, job=job, simulations=count, timings=())

    @cached_property
    def _workload(self) -> list[Approach]:
        """Every distinct job once, at the most simulations and time that anything asks of it."""
        merged: dict[str, Approach] = {}
        references = filter(None, map(self.reference_for, self.approaches))
        timings = (timing for approach in self.approaches for timing in approach.timings)
        for approach in (*self.approaches, *references, *timings, *self.opinions):
            first = merged.setdefault(approach.job.key, approach)
            limit = first.timeout and approach.timeout and max(first.timeout, approach.timeout)
            count = max(first.simulations, approach.simulations)
            merged[approach.job.key] = replace(first, simulations=count, timeout=limit)
        return list(merged.values())

    def orders(self) -> list[Order]:
        return [_order(approach, range(approach.simulations)) for approach in self._workload]

    def with_follow_ups(self, chosen: Mapping[str, Sequence[int]]) -> "Plan":
        """By label, further simulations to compare with the reference."""
        approaches = (
            replace(a, follow_ups=tuple(chosen.get(a.label, ()))) for a in self.approaches
        )
        return replace(self, approaches=tuple(approaches))

    def follow_up_orders(self) -> list[Order]:
        references: dict[str, Approach] = {}
        indices: defaultdict[str, set[int]] = defaultdict(set)
        for approach in self.approaches:
            if approach.follow_ups and (reference := self.reference_for(approach)):
                references[reference.job.key] = reference
                indices[reference.job.key].update(approach.follow_ups)
        return [_order(each, sorted(indices[key])) for key, each in references.items()]

    def manifest(self, workers: int) -> Manifest:
        versions = software_versions()
        for approach in self._workload:
            versions |= approach.job.tools
        return Manifest(
            name=self.name,
            seed=self.seed,
            subject=self.subject,
            approaches={a.label: _entry(a, self.reference_for(a)) for a in self.approaches},
            opinions={opinion.label: _entry(opinion) for opinion in self.opinions},
            versions=versions,
            hardware=describe_hardware(),
            workers=workers,
        )


def _order(approach: Approach, indices: Sequence[int]) -> Order:
    job = approach.job
    return Order(
        approach.label, job.key, _RUNNER, job, indices, approach.timeout, job.has_user_code
    )


def _entry(approach: Approach, reference: Approach | None = None) -> Entry:
    job, description = approach.job, approach.description
    options = dict(job.settings.options)
    if isinstance(job.adapter, SampledModel):
        options |= job.adapter.options.model_dump(exclude_none=True)
    return Entry(
        label=approach.label,
        key=job.key,
        adapter=job.adapter.name,
        simulations=approach.simulations,
        timeout=approach.timeout,
        expect=approach.expect,
        about=description.about,
        caveat=description.caveat,
        twin=description.twin,
        size=job.settings.size,
        chains=job.settings.chains,
        warmup=job.settings.warmup,
        draws=job.settings.draws,
        options={name: str(getattr(value, "name", value)) for name, value in options.items()},
        model=description.model,
        sampler=description.sampler,
        statement=description.statement,
        reference=_entry(reference) if reference else None,
        follow_ups=approach.follow_ups,
        timings=tuple(map(_entry, approach.timings)),
    )

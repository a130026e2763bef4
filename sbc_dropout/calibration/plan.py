"""A calibration as jobs for the engine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from sbc_dropout.calibration.adapters import Adapter, AutomaticReference, SampledModel, UserFunction
from sbc_dropout.calibration.manifest import CheckEntry, Entry, Manifest, Subject
from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.core.protocols import Study
from sbc_dropout.core.records import Settings, Simulation
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.software import job_key, software_versions

BLOCK = 250  # simulations of the density check, which the engine takes for one fit
_USUAL_PAIRS, _AUTOMATIC_PAIRS, _PAIRS_IN_ROUNDS = 40, 50, 100
_RUNNER = Builtin("sbc_dropout.calibration.runner", "CalibrationRunner")
_CHECK_RUNNER = Builtin("sbc_dropout.calibration.check_runner", "CheckRunner")
_REFERENCE_RUNNER = Builtin("sbc_dropout.calibration.runner", "ReferenceRunner")


@dataclass(frozen=True)
class Job:
    """All that determines a series of fits."""

    seed: int
    study: Study
    adapter: Adapter | AutomaticReference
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
        return _simulate(self, "simulate", index)


@dataclass(frozen=True)
class CheckJob:
    """All that determines a density check."""

    seed: int
    study: Study
    state: Builtin  # `state(study, settings)` gives the model as a Target
    settings: Settings
    tools: dict[str, str] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return job_key(self.seed, self.study, "check", self.state, self.settings, self.tools)

    @property
    def has_user_code(self) -> bool:
        return "model" in self.settings.options or self.study.has_user_code

    def simulate(self, index: int) -> Simulation:
        return _simulate(self, "check", index)


def _simulate(job: Job | CheckJob, purpose: str, index: int) -> Simulation:
    try:
        return job.study.simulate(index, stream(job.seed, purpose, index), job.settings.size)
    except Exception as error:  # The study's fault, so no approach may be blamed for it.
        which = f"simulation {index}" + (" of the density check" if purpose == "check" else "")
        raise SetupError(f"{which} could not be made. {describe(error)}") from None


class Statement(NamedTuple):
    """A model with a density: it can be checked, and then serve as a reference."""

    label: str  # of the first approach that needs it
    model: str
    check: CheckJob

    def order(self, blocks: int) -> Order:
        job = self.check
        return Order(
            self.label, job.key, _CHECK_RUNNER, job, range(blocks), None, job.has_user_code
        )

    @property
    def reference(self) -> Job:
        job = self.check
        return Job(job.seed, job.study, AutomaticReference(job.state), job.settings, job.tools)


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
    timings: tuple[Approach, ...] = ()  # itself at other sizes and lengths
    looks: tuple[int, ...] = ()  # if `simulations` was left out, the numbers that it may stop at
    own: Statement | None = None  # the model that it fits, if we can see that
    study: Statement | None = None  # the study's model
    # The rest is settled as the run goes on.
    check: CheckEntry | None = None
    reference_check: CheckEntry | None = None
    automatic: Job | None = None  # a reference whose model has passed that check
    most_pairs: int = _PAIRS_IN_ROUNDS
    is_unpaired: bool = False  # with that reference, for now
    stopped: bool = False

    @property
    def may_go_on(self) -> bool:
        return not self.stopped and self.simulations < max(self.looks, default=0)


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    subject: Subject
    approaches: tuple[Approach, ...]
    reference: Approach | None = None
    pairs: int | None = None  # the most for any approach; by default 40, or all of a named one
    opinions: tuple[Approach, ...] = ()  # other tools' calibrations, shown beside ours
    checked_simulations: int | None = None  # of each density check; by default, as many as needed
    makes_reference: bool = False  # from a model that passes that check

    def is_named_reference(self, approach: Approach) -> bool:
        return self.reference is not None and approach.job is self.reference.job

    def is_automatic(self, approach: Approach) -> bool:
        """Whether it is held to an automatic reference."""
        has_other = self.reference is not None and not self.is_named_reference(approach)
        return approach.automatic is not None and self.pairs != 0 and not has_other

    @property
    def names_reference(self) -> bool:
        return any(map(self.is_named_reference, self.approaches))

    @property
    def follows_up(self) -> bool:
        """Whether we may choose further pairs: with our own reference, and no number given."""
        return self.reference is not None and self.pairs is None and not self.names_reference

    def reference_for(self, approach: Approach) -> Approach | None:
        """The reference on the approach's own subsample."""
        if self.pairs == 0:
            return None
        if self.reference is None or self.is_named_reference(approach):
            return self._automatic_reference(approach)
        settings = replace(self.reference.job.settings, size=approach.job.settings.size)
        job = replace(self.reference.job, settings=settings)
        if job.key == approach.job.key:
            return None
        fitted = [each.simulations for each in self.approaches if each.job.key == job.key]
        usual = approach.most_pairs if approach.looks else _USUAL_PAIRS
        if self.names_reference:
            usual = max([_USUAL_PAIRS, *fitted])
        count = min(self.pairs or usual, approach.simulations)
        return replace(self.reference, job=job, simulations=count, timings=(), looks=())

    def _automatic_reference(self, approach: Approach) -> Approach | None:
        if approach.automatic is None or approach.is_unpaired:
            return None
        usual = approach.most_pairs if approach.looks else _AUTOMATIC_PAIRS
        count = min(self.pairs or usual, approach.simulations)
        # A model that can hang must not hang the run, though the reference may need far longer.
        timeout = approach.timeout and max(60, 10 * approach.timeout)
        return Approach("reference", approach.automatic, count, timeout)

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
            looks = first.looks + approach.looks
            merged[approach.job.key] = replace(first, simulations=count, timeout=limit, looks=looks)
        return list(merged.values())

    @property
    def statements(self) -> list[Statement]:
        return [x for each in self.approaches for x in (each.own, each.study) if x]

    def first_orders(self) -> list[Order]:
        """Each job that a run begins with, in turn."""
        checked = self.statements if self.checked_simulations != 0 else []
        return [*{x.check.key: x.order(1) for x in checked}.values(), *self.orders()]

    def orders(self) -> list[Order]:
        return [_order(approach, range(approach.simulations)) for approach in self._workload]

    def with_follow_ups(self, chosen: Mapping[str, Sequence[int]]) -> Plan:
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
    runner = _REFERENCE_RUNNER if isinstance(job.adapter, AutomaticReference) else _RUNNER
    scope = range(max(approach.simulations, *approach.looks)) if approach.looks else ()
    return Order(
        approach.label,
        job.key,
        runner,
        job,
        indices,
        approach.timeout,
        job.has_user_code,
        scope,
        each="simulation",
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
        looks=approach.looks,
        check=approach.check,
        reference_check=approach.reference_check,
    )

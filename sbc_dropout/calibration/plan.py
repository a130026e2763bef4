"""A run as the engine sees it: jobs, and the keys under which their fits are stored."""

import platform
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from sbc_dropout.core.cache import digest_files
from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.core.records import Settings, Simulation, Study
from sbc_dropout.engine.code import Builtin, Code, digest, versions
from sbc_dropout.engine.seeds import stream

LIBRARIES = (
    *("numpy", "scipy", "numba", "jax", "jaxlib", "numpyro", "pymc", "pytensor", "nutpie"),
    "arviz-stats",
)
_PACKAGE = Path(__file__).parents[1]
# The code that could change a fit or its scores.
_FITTING = ("base.py", "adapters/**/*.py", "dropout/**/*.py", "custom/*.py", "engine/*.py")
_SCORING = ("calibration/diagnostics.py", "calibration/scores.py")


@cache
def _software() -> str:
    files = [file for pattern in (*_FITTING, *_SCORING) for file in _PACKAGE.glob(pattern)]
    return digest([digest_files(files), versions(LIBRARIES), platform.python_version_tuple()[:2]])


def software_versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | versions(("sbc-dropout", *LIBRARIES))


@dataclass(frozen=True)
class Job:
    """All that determines a series of fits."""

    seed: int
    study: Study
    adapter: Code  # ours give a `prepare`, users' a `fit`
    settings: Settings
    tools: dict[str, str] = field(default_factory=dict)  # versions beyond LIBRARIES

    @cached_property
    def key(self) -> str:
        parts = self.seed, self.study, self.adapter, vars(self.settings), self.tools, _software()
        return digest(parts)[:32]

    def simulate(self, index: int) -> Simulation:
        try:
            rng = stream(self.seed, "simulate", index)
            return self.study.simulate(index, rng, self.settings.size)
        except Exception as error:  # The study's fault, so no approach may be blamed for it.
            raise SetupError(f"simulation {index} could not be made. {describe(error)}") from None

    @property
    def is_plugin(self) -> bool:
        return not isinstance(self.adapter, Builtin)


@dataclass(frozen=True)
class Approach:
    label: str
    job: Job
    simulations: int
    timeout: float | None = None
    expect: tuple[str, ...] = ()
    about: str = ""  # what it is, for the report
    caveat: str = ""
    twin: str = ""  # the adapter that states the same model for a sound sampler


@dataclass(frozen=True)
class Subject:
    """How a report speaks of a study."""

    title: str
    unit: str = "data set"
    size: int | None = None  # observations in a full data set
    symbols: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    subject: Subject
    approaches: tuple[Approach, ...]
    reference: Approach | None = None  # its `simulations` are the most pairs for any approach
    opinions: tuple[Approach, ...] = ()  # other tools' calibrations, shown beside ours

    def reference_for(self, approach: Approach) -> Approach | None:
        """The reference on the approach's own subsample."""
        if self.reference is None or not self.reference.simulations:
            return None
        settings = replace(self.reference.job.settings, size=approach.job.settings.size)
        job = replace(self.reference.job, settings=settings)
        if job.key == approach.job.key:
            return None
        count = min(self.reference.simulations, approach.simulations)
        return replace(self.reference, job=job, simulations=count)

    @cached_property
    def workload(self) -> tuple[Approach, ...]:
        """Every distinct job once, at the most simulations and time that anything asks of it."""
        merged: dict[str, Approach] = {}
        references = filter(None, map(self.reference_for, self.approaches))
        for approach in (*self.approaches, *references, *self.opinions):
            first = merged.setdefault(approach.job.key, approach)
            limit = first.timeout and approach.timeout and max(first.timeout, approach.timeout)
            count = max(first.simulations, approach.simulations)
            merged[approach.job.key] = replace(first, simulations=count, timeout=limit)
        return tuple(merged.values())

    def manifest(self) -> dict[str, Any]:
        """What a report needs besides the fits. It is part of the store's format."""
        tools = {k: v for approach in self.workload for k, v in approach.job.tools.items()}
        return {
            "name": self.name,
            "seed": self.seed,
            "subject": vars(self.subject),
            "approaches": {
                approach.label: _entry(approach) | {"reference": reference and _entry(reference)}
                for approach in self.approaches
                for reference in [self.reference_for(approach)]
            },
            "opinions": {opinion.label: _entry(opinion) for opinion in self.opinions},
            "versions": software_versions() | tools,
        }


def _entry(approach: Approach) -> dict[str, Any]:
    settings = approach.job.settings
    options = {name: str(getattr(value, "name", value)) for name, value in settings.options.items()}
    return (
        {name: value for name, value in vars(approach).items() if name != "job"}
        | vars(settings)
        | {"key": approach.job.key, "adapter": approach.job.adapter.name, "options": options}
    )

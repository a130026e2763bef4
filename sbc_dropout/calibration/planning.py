"""From an experiment's approaches to their jobs: each is a model under a sampler."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, NamedTuple

from sbc_dropout.calibration import rounds
from sbc_dropout.calibration.adapters import Adapter, OwnSampler, SampledModel, UserFunction
from sbc_dropout.calibration.plan import Approach, CheckJob, Description, Job, Statement
from sbc_dropout.calibration.settings import ApproachSection, CalibrationSection, TimingSection
from sbc_dropout.core.protocols import Study
from sbc_dropout.core.records import Settings
from sbc_dropout.engine.code import Builtin, StanCode, UserCode, digest, user_code, versions
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import Section, choose, one_of
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.frameworks.stan_setup import require_stan
from sbc_dropout.samplers.registry import SAMPLERS, NoOptions, SamplerEntry, check_framework


class Extra(NamedTuple):
    name: str
    distribution: str  # which it installs


class Program(NamedTuple):
    name: str
    how_to_get: str


@dataclass(frozen=True)
class Implementation:
    """One of a subject's own statements of its model, as far as is known without importing it.

    Its module has `prepare(study, settings)` for its own sampler and, if it has a `framework`,
    `state(study, settings)`, which gives the registry's samplers a Target.
    """

    module: str
    title: str  # as a report's row names the model
    about: str
    own_samplers: Mapping[str, SamplerEntry]  # the first is the default
    framework: str | None = None
    options: type[Section] = NoOptions
    caveat: str = ""
    twin: str = ""
    extra: Extra | None = None
    program: Program | None = None
    checked: bool = False  # `state` has the study's own parameters, so its density can be checked
    checked_size: int | None = None  # fewer people suffice, where each has a term of their own


@dataclass(frozen=True)
class Planner:
    """What all of an experiment's approaches share."""

    seed: int
    study: Study
    folder: Path
    # `state(study, settings)` for an approach that names only a sampler, and perhaps a `model`.
    state: Builtin
    model: UserCode | None = None  # the study's; without one, an approach must bring its own
    implementations: Mapping[str, Implementation] = field(default_factory=dict)
    size: int | None = None  # of a full data set, if it can be subsampled
    datasets: int | None = None  # how many there are, if they are ready-made


class _Choice(NamedTuple):
    adapter: Adapter
    options: Mapping[str, object]
    description: Description
    tools: dict[str, str]
    own: Statement | None = None


def plan_approaches(section: CalibrationSection, planner: Planner) -> tuple[Approach, ...]:
    cap = section.max_simulations or max(rounds.CAP, section.min_simulations)
    looks = rounds.plan_looks(section.min_simulations, min(cap, planner.datasets or cap))
    approaches = []
    for label, given in section.approaches.items():
        with at("approaches", label):
            approach = plan_approach(label, given, section.simulations or looks[0], planner)
        is_open = not (given.simulations or section.simulations)
        approaches.append(replace(approach, looks=looks) if is_open else approach)
    return tuple(approaches)


def named_reference(section: CalibrationSection, approaches: Sequence[Approach]) -> Approach | None:
    if section.reference_approach is None:
        return None
    by_label = {approach.label: approach for approach in approaches}
    with at("reference_approach"):
        label = choose(section.reference_approach, "approach", by_label)
    return by_label[label]


def plan_approach(
    label: str, given: ApproachSection, simulations: int, planner: Planner
) -> Approach:
    def job(section: ApproachSection | TimingSection) -> Job:
        settings = Settings(
            size=_check_subsample(section.subsample, planner.size),
            chains=section.chains or given.chains,
            warmup=given.warmup if section.warmup is None else section.warmup,
            draws=section.draws or given.draws,
            options=choice.options,
        )
        return Job(planner.seed, planner.study, choice.adapter, settings, choice.tools)

    choice = _choose_adapter(label, given, planner)
    timings = []
    for index, timing in enumerate(given.timings):
        with at("timings", index):
            name = f"{label}, timed on {timing.subsample:,}"
            timings.append(Approach(name, job(timing), timing.simulations, given.timeout))
    return Approach(
        label,
        job(given),
        given.simulations or simulations,
        given.timeout,
        given.expect,
        choice.description,
        timings=tuple(timings),
        own=choice.own,
        study=_state_model(label, planner.model, {}, None, planner) if planner.model else None,
    )


def _state_model(
    label: str, code: UserCode, options: Mapping[str, object], size: int | None, planner: Planner
) -> Statement:
    tools = require_stan() if isinstance(code, StanCode) else {}
    settings = Settings(size, options=options)
    job = CheckJob(planner.seed, planner.study, planner.state, settings, tools)
    return Statement(label, code.name, job)


def _check_subsample(subsample: int | None, size: int | None) -> int | None:
    if subsample and size is None:
        raise PlacedError(("subsample",), "only surveys can be subsampled.")
    if subsample and size and subsample > size:
        raise PlacedError(("subsample",), f"{subsample:,} is more than the {size:,} respondents.")
    return subsample or size


def _choose_adapter(label: str, given: ApproachSection, planner: Planner) -> _Choice:
    name = given.adapter or label
    if not given.adapter and given.sampler and label.casefold() not in planner.implementations:
        name = given.sampler  # The label is only a label.
    if str(name).lower().endswith(".stan"):
        raise PlacedError(("adapter",), f"write `adapter: stan, options: {{model: {name}}}`.")
    if callable(name) or (isinstance(name, str) and (":" in name or name.endswith(".py"))):
        return _user_function(name, given, planner.folder)
    with at("adapter"):
        name = choose(name, "adapter", {**planner.implementations, **SAMPLERS})
    if name in planner.implementations and not (name in SAMPLERS and "model" in given.options):
        return _implementation(label, name, given, planner)
    return _any_model(label, name, given, planner)


def _user_function(source: object, given: ApproachSection, folder: Path) -> _Choice:
    if given.sampler:
        cause = "a function of yours is its own sampler. Give a model as `options: {model: …}`."
        raise PlacedError(("sampler",), cause)
    with at("adapter"):
        adapter = UserFunction(user_code(source, folder))
    description = Description(adapter.name, "its own sampler", f"Your function {adapter.name}.")
    return _Choice(adapter, given.options, description, {})


class _ModelOption(Section):
    model: object = None
    precision: Annotated[str, one_of("precision", ("float64", "float32"))] | None = None


def _any_model(label: str, name: str, given: ApproachSection, planner: Planner) -> _Choice:
    """The study's model, or the approach's own, under the sampler that the adapter names."""
    with at("sampler"):
        if given.sampler and choose(given.sampler, "sampler", SAMPLERS) != name:
            raise ValueError(f"the adapter {name} is a sampler already. Name only one of them.")
    entry = SAMPLERS[name]
    own, sampler_options = _split_options(given.options, _ModelOption, entry.options)
    options: dict[str, object] = {}
    code = planner.model
    if (source := dict(own)["model"]) is not None:
        with at("options", "model"):
            options["model"] = code = user_code(portable(source), planner.folder)
    if code is None and not planner.implementations:
        raise ValueError(
            f"{name} is a sampler, and the study has no `model`. Give it one, give this approach "
            "one as `options: {model: …}`, or name a function of yours as its `adapter`."
        )
    if code is None:
        raise ValueError(
            f"{name} is a sampler. Name an implementation too, as in `{{adapter: numpyro, sampler: "
            f"{name}}}`, or give a model of yours as `options: {{model: …}}`."
        )
    statement, tools = digest(options)[:16], versions(entry.libraries)
    if isinstance(code, StanCode):
        check_framework(name, "Stan")
        tools |= require_stan()
    stated = _state_model(label, code, dict(options), given.subsample or planner.size, planner)
    if precision := dict(own)["precision"]:
        options["precision"] = precision
    adapter = SampledModel(name, planner.state, name, sampler_options)
    description = Description(code.name, entry.title, entry.about, statement=statement)
    return _Choice(adapter, options, description, tools, stated)


def _implementation(label: str, name: str, given: ApproachSection, planner: Planner) -> _Choice:
    stated = planner.implementations[name]
    with at("sampler"):
        sampler = _choose_sampler(name, stated, given.sampler)
    entry = stated.own_samplers.get(sampler) or SAMPLERS[sampler]
    own, sampler_options = _split_options(given.options, stated.options, entry.options)
    options = dict(own)
    adapter: Adapter
    if sampler in stated.own_samplers:
        adapter = OwnSampler(name, Builtin(stated.module, "prepare"))
        options |= dict(sampler_options)
    else:
        adapter = SampledModel(name, Builtin(stated.module, "state"), sampler, sampler_options)
    with at("adapter"):
        needed = _find_tools(stated)
    size = min(filter(None, (given.subsample, planner.size, stated.checked_size)), default=None)
    state = Builtin(stated.module, "state")
    check = CheckJob(planner.seed, planner.study, state, Settings(size), needed)
    description = Description(
        model=stated.title,
        sampler=entry.title.format(**options),
        about=f"{stated.about} {entry.about}",
        caveat=stated.caveat,
        twin=stated.twin,
        statement=digest([name, dict(own)])[:16],
    )
    statement = Statement(label, stated.title, check) if stated.checked else None
    return _Choice(adapter, options, description, needed | versions(entry.libraries), statement)


def _choose_sampler(name: str, stated: Implementation, given: str | None) -> str:
    own = list(stated.own_samplers)
    if given is None:
        return own[0]
    if stated.framework is None and given.casefold() not in own:
        raise ValueError(f"{name} is a program with a sampler of its own, and takes no other.")
    sampler = choose(given, "sampler", [*own, *SAMPLERS])
    if sampler not in own and stated.framework:
        check_framework(sampler, stated.framework)
    return sampler


def _split_options(
    given: Mapping[str, object], of_model: type[Section], of_sampler: type[Section]
) -> tuple[Section, Section]:
    known = [*of_model.model_fields, *of_sampler.model_fields]
    options = {}
    for name, value in given.items():
        with at("options", name):
            options[choose(name, "option", known)] = value

    def check(schema: type[Section]) -> Section:
        with at("options"):
            return schema(**{name: x for name, x in options.items() if name in schema.model_fields})

    return check(of_model), check(of_sampler)


def _find_tools(stated: Implementation) -> dict[str, str]:
    """The versions of what an implementation needs beyond our own dependencies."""
    tools = require_extra(stated.extra) if stated.extra else {}
    if stated.framework == "Stan":
        tools |= require_stan()
    if stated.program:
        program, how_to_get = stated.program
        if not shutil.which(program):
            raise ValueError(f"the program `{program}` is not on PATH. Get it with {how_to_get}.")
        greeting = subprocess.run([program], input="", capture_output=True, text=True).stdout
        tools[program] = next((word for word in greeting.split() if word[0].isdigit()), "unknown")
    return tools


def require_extra(extra: Extra) -> dict[str, str]:
    if not (found := versions([extra.distribution])):
        raise ValueError(
            f"this needs {extra.distribution}: pip install 'sbc-dropout[{extra.name}]'"
        )
    return found

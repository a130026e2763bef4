"""From checked settings to the engine's plan."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sbc_dropout.calibration.plan import Approach, Job, Plan, Subject
from sbc_dropout.core.records import Array, Settings, Study
from sbc_dropout.dropout.implementations.catalogue import DROPOUT, Entry
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.settings import Analysis, SimukSection, SurveyCalibration
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.engine.code import Builtin, Code, user_code, versions
from sbc_dropout.engine.seeds import stream
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import ApproachSection, CalibrationSection, choose
from sbc_dropout.frameworks.loading import portable

_PROGRAM_HELP = {"jags": "apt-get install jags, brew install jags, or conda-forge's jags"}


def plan_surveys(settings: SurveyCalibration, name: str, folder: Path) -> Plan:
    model = Model(settings.model, settings.survey.layout, settings.priors)
    return plan_dropout(settings, name, settings.seed, folder, model, settings.respondents)


def plan_dropout(
    section: CalibrationSection,
    name: str,
    seed: int,
    folder: Path,
    model: Model,
    respondents: int,
    observed: Array | None = None,
) -> Plan:
    study, survey = DropoutStudy(model, respondents, observed), model.survey
    catalogue = {key: entry for key, entry in DROPOUT.items() if model.name in entry.models}
    subject = Subject(
        title=f"surveys of {respondents:,} people",
        unit="survey",
        size=respondents,
        symbols=model.symbols,
        settings=survey.description
        | {
            "Model": model.name,
            "Priors": ", ".join(f"{name} ~ {prior}" for name, prior in model.priors.items()),
        },
    )
    approaches = plan_approaches(section, seed, study, respondents, catalogue, folder)
    context = section.reference, seed, study, respondents, catalogue, folder
    reference = named_reference(section, approaches) or plan_approach(
        "reference", ApproachSection(), *context
    )
    opinions: tuple[Approach, ...] = ()
    if isinstance(section, SurveyCalibration) and section.simuk:
        with at("simuk"):
            opinions = _simuk_opinions(section.simuk, seed, study)
    return Plan(name, seed, subject, approaches, reference, opinions)


def named_reference(section: CalibrationSection, approaches: Sequence[Approach]) -> Approach | None:
    if section.reference_approach is None:
        return None
    by_label = {approach.label: approach for approach in approaches}
    with at("reference_approach"):
        label = choose(section.reference_approach, "approach", by_label)
    return replace(by_label[label], simulations=section.reference)


def plan_approaches(
    section: CalibrationSection,
    seed: int,
    study: Study,
    size: int | None,
    catalogue: Mapping[str, Entry],
    folder: Path,
) -> tuple[Approach, ...]:
    approaches = []
    for label, given in section.approaches.items():
        with at("approaches", label):
            context = section.simulations, seed, study, size, catalogue, folder
            approaches.append(plan_approach(label, given, *context))
    return tuple(approaches)


def plan_approach(
    label: str,
    given: ApproachSection,
    simulations: int,
    seed: int,
    study: Study,
    size: int | None,
    catalogue: Mapping[str, Entry],
    folder: Path,
) -> Approach:
    if given.subsample and size is None:
        raise PlacedError(("subsample",), "only surveys can be subsampled.")
    if given.subsample and size and given.subsample > size:
        cause = f"{given.subsample:,} is more than the {size:,} respondents."
        raise PlacedError(("subsample",), cause)
    name, options = given.adapter or label, dict(given.options)
    adapter: Code
    with at("adapter"):
        if callable(name) or (isinstance(name, str) and (":" in name or name.endswith(".py"))):
            adapter = user_code(name, folder)
            entry = Entry(f"Your function {adapter.name}.")
        else:
            name = choose(name, "adapter", catalogue)
            entry = catalogue[name]
            adapter = Builtin(f"sbc_dropout.dropout.implementations.{name}", "prepare")
            adapter = Builtin(entry.module, name) if entry.module else adapter
        tools = _find_tools(entry)
    if isinstance(adapter, Builtin):
        options = _check_options(options, entry, folder)
    settings = Settings(given.subsample or size, given.chains, given.warmup, given.draws, options)
    return Approach(
        label,
        Job(seed, study, adapter, settings, tools),
        given.simulations or simulations,
        given.timeout,
        given.expect,
        entry.about,
        entry.caveat,
        entry.twin,
    )


def _check_options(given: Mapping[str, Any], entry: Entry, folder: Path) -> dict[str, Any]:
    options: dict[str, Any] = {name: choices[0] for name, choices in entry.options.items()}
    for name, value in given.items():
        with at("options", name):
            name = choose(
                name, "option", [*entry.options, *entry.code_options, *entry.chance_options]
            )
            if name in entry.code_options:
                options[name] = user_code(portable(value), folder)
            elif name in entry.chance_options:
                if not isinstance(value, float) or not 0 < value < 1:
                    raise ValueError(f"it should lie between 0 and 1, not at {value!r}.")
                options[name] = value
            else:
                options[name] = choose(value, name, entry.options[name])
    return options


def _find_tools(entry: Entry) -> dict[str, str]:
    """The versions of what an adapter needs beyond our own dependencies."""
    tools = require_extra(*entry.extra) if entry.extra else {}
    if entry.program:
        if not shutil.which(entry.program):
            help_ = _PROGRAM_HELP[entry.program]
            raise ValueError(f"the program `{entry.program}` is not on PATH. Get it with {help_}.")
        greeting = subprocess.run([entry.program], input="", capture_output=True, text=True).stdout
        tools[entry.program] = next((w for w in greeting.split() if w[0].isdigit()), "unknown")
    return tools


def require_extra(extra: str, distribution: str) -> dict[str, str]:
    if not (found := versions([distribution])):
        raise ValueError(f"this needs {distribution}: pip install 'sbc-dropout[{extra}]'")
    return found


def _simuk_opinions(section: SimukSection, seed: int, study: DropoutStudy) -> tuple[Approach, ...]:
    if study.model.name != "model3":
        raise ValueError("simuk's second opinion is for model3 only.")
    tools, size = require_extra("simuk", "simuk"), min(section.subsample, study.respondents)
    adapter = Builtin("sbc_dropout.dropout.implementations.simuk_opinion", "prepare")
    lengths = section.chains, section.warmup, section.draws
    return tuple(
        Approach(
            f"simuk, {name}",
            Job(seed, study, adapter, Settings(size, *lengths, {"framework": name.lower()}), tools),
            section.simulations,
        )
        for name in ("PyMC", "NumPyro")
    )


def plan_posterior_sbc(settings: Analysis, counts: Array, name: str, folder: Path) -> Plan:
    assert settings.posterior_sbc is not None
    model = Model("model3", settings.survey.layout, settings.priors)
    observed = stream(settings.seed, "order of people", 0).permutation(counts)
    with at("posterior_sbc"):
        context = name, settings.seed, folder, model, 2 * counts.size, observed
        return plan_dropout(settings.posterior_sbc, *context)

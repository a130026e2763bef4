"""Experiments in one call, for notebooks and test suites."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbc_dropout.api import Folder, run_experiment
from sbc_dropout.calibration.own_models import CompareSection, StudySection
from sbc_dropout.dropout.settings import DataSection
from sbc_dropout.engine.running import Execution

if TYPE_CHECKING:
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.comparison.records import ComparisonResults
    from sbc_dropout.dropout.responses.records import AnalysisResults


def _take(settings: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: settings.pop(key) for key in keys if key in settings}


def _run(settings: dict[str, Any], out: Folder | None, name: str, **sections: Any) -> Any:
    execution = _take(settings, Execution._fields)
    return run_experiment({"name": name} | settings | sections, out, **execution)


def fit_responses(responses: Any, out: Folder | None = None, **settings: Any) -> "AnalysisResults":
    """Fit the drop-out models to a DataFrame or a file, and write the report.

    `pages` is the items on each page. Other keywords are those of `run_experiment`, and the keys
    of an analysis file with its sections flattened: `items`, `count`, `stop_page`, `models`…
    """
    data = _take(settings, DataSection.model_fields) | {"path": responses}
    if "pages" in settings:
        settings["items_per_page"] = settings.pop("pages")
    survey = settings.pop("survey", {}) | _take(settings, ("items_per_page", "stop_page"))
    name = Path(responses).stem[:80] if isinstance(responses, str | os.PathLike) else "responses"
    return _run(settings, out, name, survey=survey, data=data)


def calibrate(model: Any, out: Folder | None = None, **settings: Any) -> "Results":
    """Calibrate a PyMC, Bambi or NumPyro model, and write the report.

    Keywords are those of `run_experiment`, and the keys of an experiment file and of its `study`
    section: `table`, `simulations`, `approaches`, `quantities`…
    """
    study = _take(settings, StudySection.model_fields) | {"model": model}
    return _run(settings, out, "calibration", study=study)


def compare_models(
    models: Mapping[str, Any], out: Folder | None = None, **settings: Any
) -> "ComparisonResults":
    """Fit each model to its own observations, rank them by LOO, and write the report."""
    section = _take(settings, CompareSection.model_fields) | {"models": models}
    return _run(settings, out, "comparison", compare=section)


def assert_calibrated(model: Any, simulations: int = 400, **settings: Any) -> None:
    """Raise AssertionError if an approach is biased or unconverged, or misses its `expect`.

    It takes `calibrate`'s keywords. The report is kept, and named, only when the check fails.
    """
    __tracebackhide__ = True
    from sbc_dropout.calibration.wording import sentence

    scratch = Path(tempfile.mkdtemp(prefix="sbc-dropout-"))
    defaults: dict[str, Any] = {"out": scratch, "progress": False, "simulations": simulations}
    try:
        results = calibrate(model, **(defaults | settings))
    except BaseException:
        shutil.rmtree(scratch)
        raise
    entries = results.manifest["approaches"]
    reasons = [
        f"{label} is {verdict}. {sentence(results, str(label))}"
        for label, verdict in results.verdicts["verdict"].items()
        if verdict not in (entries[label]["expect"] or ("faithful", "inconclusive"))
    ]
    if reasons:
        raise AssertionError("\n".join([*reasons, f"Report: {results.folder / 'index.html'}"]))
    shutil.rmtree(scratch)

"""Simulation-based calibration and model comparison, for survey drop-out models and your own."""

import importlib
from typing import Any

from sbc_dropout.core.errors import InputError

# Loaded on first use, so that `--help` and workers import only what they need.
_HOMES = {
    "run_experiment": "api",
    "fit_responses": "shortcuts",
    "calibrate": "shortcuts",
    "assert_calibrated": "shortcuts",
    "compare_models": "shortcuts",
    "rebuild_report": "api",
    "simulate_survey": "dropout.simulate",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

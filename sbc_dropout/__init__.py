"""Simulation-based calibration and model comparison, for survey drop-out models and your own."""

import importlib
from typing import TYPE_CHECKING

from sbc_dropout.core.errors import InputError

if TYPE_CHECKING:
    from sbc_dropout.api import (
        assert_calibrated,
        calibrate,
        calibrate_draws,
        check_model,
        compare_models,
        fit_responses,
        numpyro_model,
        pymc_model,
        rebuild_report,
        replay,
        run_experiment,
        simulate_survey,
    )

__all__ = [
    "InputError",
    "assert_calibrated",
    "calibrate",
    "calibrate_draws",
    "check_model",
    "compare_models",
    "fit_responses",
    "numpyro_model",
    "pymc_model",
    "rebuild_report",
    "replay",
    "run_experiment",
    "simulate_survey",
]


def __getattr__(name: str) -> object:
    """Loaded on first use, so that `--help` and workers import only what they need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)


def __dir__() -> list[str]:
    return __all__

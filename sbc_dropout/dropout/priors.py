"""Priors, written as text such as "Beta(3, 17)"."""

import math
import re
from typing import NamedTuple

from sbc_dropout.core.errors import nearest

ARGUMENTS = {
    "Uniform": ("low", "high"),
    "Beta": ("a", "b"),
    "Normal": ("mean", "sd"),
    "Cauchy": ("location", "scale"),
    "StudentT": ("df", "location", "scale"),
}
_POSITIVE = {"a", "b", "sd", "scale", "df"}
_LARGEST_ARGUMENT = 1e6

_BOOK = {
    "theta": "Uniform(0, 1)",
    "omega": "Uniform(0, 1)",
    "beta0": "Cauchy(0, 1)",
    "beta1": "Cauchy(0, 1)",
    "psi": "Uniform(0, 1)",
    "hazard": "Uniform(0, 1)",
    "shift": "StudentT(3, 0, 1.5)",
    "rho": "Uniform(0, 1)",
}
PRESETS = {
    "book": _BOOK,
    "sapa": {
        "theta": "Beta(3, 17)",
        "omega": "Beta(12, 4)",
        "beta0": "Normal(4.6, 0.5)",
        "beta1": "Normal(-0.1, 0.05)",
        "psi": "Beta(60, 1.5)",
        "hazard": "Beta(3, 17)",
        "shift": "Normal(0, 0.5)",
        "rho": "Beta(2, 50)",
    },
}
SUPPORT = dict.fromkeys(("theta", "omega", "psi", "hazard", "rho"), (0.0, 1.0)) | {
    "beta0": (-math.inf, math.inf),
    "beta1": (-math.inf, math.inf),
    "shift": (-math.inf, math.inf),
    "a": (0.0, math.inf),
    "b": (0.0, math.inf),
}


class Prior(NamedTuple):
    family: str
    arguments: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{value:g}' for value in self.arguments)})"

    @property
    def bounds(self) -> tuple[float, float]:
        if self.family == "Uniform":
            return self.arguments[0], self.arguments[1]
        return (0.0, 1.0) if self.family == "Beta" else (-math.inf, math.inf)


class Centre(NamedTuple):
    """Where a sampler should start an unbounded parameter. It changes no density."""

    location: float
    scale: float


def parse_prior(text: str) -> Prior:
    match = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", text.replace("−", "-"))
    if not match:
        raise ValueError(f'{text!r} is not a prior. Write it like "Beta(3, 17)".')
    family = {name.lower(): name for name in ARGUMENTS}.get(match[1].lower())
    if family is None:
        raise ValueError(f"unknown distribution '{match[1]}'. {nearest(match[1], ARGUMENTS)}")
    names = ARGUMENTS[family]
    try:
        values = dict(zip(names, map(float, match[2].split(",")), strict=True))
    except ValueError:
        raise ValueError(f"{text!r} needs the numbers {family}({', '.join(names)}).") from None
    for name, value in values.items():
        if not abs(value) <= _LARGEST_ARGUMENT:
            raise ValueError(f"{text!r}: {name} must lie within ±{_LARGEST_ARGUMENT:,.0f}.")
        if name in _POSITIVE and value <= 0:
            raise ValueError(f"{text!r} is impossible: {name} must be above 0.")
    if family == "Uniform" and values["low"] >= values["high"]:
        raise ValueError(f"{text!r} is impossible: low must be below high.")
    return Prior(family, tuple(values.values()))


def check_prior(parameter: str, text: str) -> Prior:
    """The prior, provided that it gives no weight to values that the parameter can't take."""
    prior = parse_prior(text)
    low, high = SUPPORT[parameter]
    if prior.bounds[0] < low or prior.bounds[1] > high:
        raise ValueError(
            f"{text!r} is impossible: {parameter} lies between {low:g} and {high:g}. "
            "Use Beta, or Uniform within those bounds."
        )
    return prior

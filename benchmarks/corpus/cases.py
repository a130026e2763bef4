"""The register of the corpus, and placeholder data for it."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    batch: int
    source: str
    changed: str  # how it departs from its source, other than in size; chosen before its first run
    model: object
    settings: dict  # of `calibrate`


CASES = {}


def case(batch, source, changed="", **table):
    def register(model):
        CASES[model.__name__] = Case(batch, source, changed, model, {"table": table})
        return model

    return register


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def cycle(levels, size):
    return np.arange(size) % levels


def with_gaps(values, every):
    return np.where(np.arange(len(values)) % every == 3, np.nan, values)

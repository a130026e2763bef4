"""Random streams that depend on the experiment alone, never on workers or order."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, simulation: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), simulation)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def fit_seed(seed: int, adapter: str, simulation: int) -> int:
    """Small enough for every sampler's seed argument."""
    return int(stream(seed, f"fit {adapter}", simulation).integers(1, 2**31 - 1))

"""The integral of a user's model's density, and the checks that make it an evidence."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from sbc_dropout.core.protocols import Signature, Target
from sbc_dropout.core.records import (
    Array,
    Data,
    LogEvidence,
    Posterior,
    Simulation,
    Values,
    merge_chains,
)
from sbc_dropout.stats.bridge import bridge
from sbc_dropout.stats.diagnostics import worst_mixing

_PRIOR_RHAT, _PRIOR_DIVERGENCES = 1.02, 0.005
_MIRRORED_DRAWS, _MIRRORED_VARIABLES = 8, 10


def find_obstacle(signature: Signature) -> str:
    """Why we can't integrate the model's density, whatever the data."""
    if signature.framework == "Stan":
        return "Stan leaves constants out of its density. Give an `evidence` function"
    if signature.circular:
        return f"PyMC samples the angle {signature.circular[0]} on a scale that repeats itself"
    return ""


class Integrator:
    def __init__(self, target: Target, guess: Values) -> None:
        self._guess = guess
        self._termwise = target.model.termwise(target, Simulation(self._guess, target.example))
        self._is_discrete = np.array([each.discrete for each in self._termwise.coordinates])

    def _locate(self, draws: Values, data: Data) -> Array:
        assert self._termwise.locate is not None
        return self._termwise.locate(draws, data)

    def _log_density(self, data: Data) -> Callable[[Array], Array]:
        evaluate = self._termwise.at(Simulation(self._guess, data)).evaluate
        return lambda x: evaluate(np.where(self._is_discrete, x.round(), x)).sum(axis=1)

    def integrate(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> LogEvidence:
        """A discrete parameter's mass is spread evenly over the numbers that round to it."""
        points = self._locate(merge_chains(posterior.draws), data)
        points[:, self._is_discrete] += rng.uniform(-0.5, 0.5, points[:, self._is_discrete].shape)
        chains = len(next(iter(posterior.draws.values())))
        return bridge(points.reshape(chains, -1, points.shape[1]), self._log_density(data), rng)

    def integrate_prior(self, prior: Posterior, nothing: Data) -> LogEvidence:
        """From draws given `nothing`. NUTS rightly diverges at a wall, and wrongly in a funnel."""
        rng, merged = np.random.default_rng(0), merge_chains(prior.draws)
        moving = {x: draws for x, draws in prior.draws.items() if draws.dtype.kind == "f"}
        points = self._locate(merged, nothing)
        beyond = points + points.std(axis=0) * rng.standard_normal(points.shape)
        has_wall = np.isneginf(self._log_density(nothing)(beyond)).mean() > 0.01
        diverges = (prior.divergences or 0) > _PRIOR_DIVERGENCES * len(points) and not has_wall
        found = self.integrate(prior, nothing, rng)
        if found.withheld or diverges or worst_mixing(moving)[0] > _PRIOR_RHAT:
            return LogEvidence(
                withheld="its prior needs a normalising constant, and the draws from that prior "
                "did not settle. It may be improper, or a funnel"
            )
        return found

    def find_missed_image(self, posterior: Posterior, data: Data) -> str:
        """Chains that all sit in one of a mixture's like modes agree, and see part of the mass."""
        merged = merge_chains(posterior.draws)
        step = len(next(iter(merged.values()))) // _MIRRORED_DRAWS
        few = {name: x[::step][:_MIRRORED_DRAWS] for name, x in merged.items()}
        images = [{}, *_images(few)]
        stacked = {x: np.concatenate([(few | image)[x] for image in images]) for x in few}
        points = self._locate(stacked, data)
        heights = self._log_density(data)(np.nan_to_num(points)).reshape(len(images), -1)
        for image, height in zip(images, heights, strict=True):
            if np.allclose(height, heights[0], rtol=1e-9, atol=1e-6):
                for name, x in image.items():
                    if ((x < merged[name].min(0)) | (x > merged[name].max(0))).all(axis=0).any():
                        return (
                            f"its posterior has a mirror image in {name} that no chain visited. "
                            "Order the components, or fix a sign"
                        )
        return ""


def _images(draws: Values) -> Iterator[Values]:
    """Changes under which models are often symmetric: of two components' labels, and of signs."""
    real = {name: x for name, x in draws.items() if x.dtype.kind == "f"}
    for size in sorted({size for x in real.values() for size in x.shape[1:] if size > 1}):
        order = np.r_[1, 0, 2:size]
        alike = {name: x for name, x in real.items() if size in x.shape[1:]}
        yield {name: x.take(order, x.shape.index(size, 1)) for name, x in alike.items()}
    names = list(real)[:_MIRRORED_VARIABLES]
    yield from ({name: -real[name]} for name in names)
    for one, other in combinations(names, 2):
        yield {one: -real[one], other: -real[other]}
        if real[one].shape == real[other].shape:
            yield {one: real[other], other: real[one]}

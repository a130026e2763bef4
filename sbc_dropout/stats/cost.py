"""What a usable posterior would cost at a size that was never run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

EFFECTIVE_DRAWS = 400
# Below this, an ESS mostly counts the chains, and says little of how fast they mix.
SMALLEST_TRUSTED_ESS = 10


class Timing(NamedTuple):
    """The median fit at one size and length."""

    size: int
    seconds: float
    ess: float  # the smallest bulk ESS among the parameters

    @property
    def cost(self) -> float:
        """Seconds for EFFECTIVE_DRAWS."""
        return self.seconds * max(1.0, EFFECTIVE_DRAWS / self.ess)


class Extrapolation(NamedTuple):
    seconds: float
    exponent: float  # the cost grows as the size to this power
    through: tuple[Timing, Timing]
    lower_bound: bool  # the chains did not mix well enough to measure their ESS


def extrapolate(timings: Sequence[Timing], size: int) -> Extrapolation | None:
    """A power law through the two largest sizes; of those whose chains mixed, if two did."""
    # At each size, the longest run knows its ESS best.
    by_size = {timing.size: timing for timing in sorted(timings, key=lambda t: t.seconds)}
    measured = sorted(timing for timing in by_size.values() if timing.ess > 0)
    mixed = [timing for timing in measured if timing.ess >= SMALLEST_TRUSTED_ESS]
    if len(measured) < 2:
        return None
    small, large = (mixed if len(mixed) >= 2 else measured)[-2:]
    exponent = max(0.0, math.log(large.cost / small.cost) / math.log(large.size / small.size))
    seconds = large.cost * (size / large.size) ** exponent
    return Extrapolation(seconds, exponent, (small, large), lower_bound=len(mixed) < 2)


def find_stall(timings: Sequence[Timing]) -> tuple[Timing, Timing] | None:
    """A short and a far longer run of one size, where no run mixed and length did not help."""
    if any(timing.ess >= SMALLEST_TRUSTED_ESS for timing in timings):
        return None
    for short in timings:
        for long in timings:
            far_longer = long.size == short.size and long.seconds > 3 * short.seconds
            if far_longer and long.ess < 1.5 * short.ess:
                return short, long
    return None

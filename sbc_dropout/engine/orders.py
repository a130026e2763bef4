"""What the engine knows of any job: numbered fits, and the code that makes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.fit import FailedFit, Fit


class Repeat(Enum):
    """What came of making a stored fit again."""

    SAME = auto()
    CHANGED = auto()
    RANDOM = auto()  # it differs every time, and no more from the stored one than by chance


class Runner(Protocol):
    """A job inside a worker, set up and ready."""

    @property
    def batch(self) -> int:
        """How many fits it likes at once."""

    def run(self, indices: Sequence[int]) -> list[Fit]:
        """A fit that fails is a FailedFit. An exception stops the whole run."""

    def repeat(self, stored: Fit) -> Repeat: ...

    def explain(self, fit: FailedFit) -> FailedFit:
        """With what is known of its data set without a fit, to relate failures to."""


@dataclass(frozen=True)
class Order:
    label: str
    key: str  # under which its fits are stored
    runner: Builtin  # in a worker, `runner(job)` is a Runner
    job: object
    indices: Sequence[int]  # ascending
    timeout: float | None = None
    has_user_code: bool = False
    scope: Sequence[int] = ()  # all that the run may come to ask for, if that is more
    each: str = "fit"  # what an index numbers, for messages

"""The break-off model's chains, as a job for the engine."""

from dataclasses import dataclass
from functools import cached_property

from sbc_dropout.core.records import Lengths
from sbc_dropout.dropout.breakoff.cells import Cells, Layout
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.software import job_key, source_digest

NAME = "breakoff"
_RUNNER = Builtin(f"{__package__}.runner", "ChainRunner")


@dataclass(frozen=True)
class ChainJob:
    seed: int
    layout: Layout
    cells: Cells
    lengths: Lengths
    target_accept: float

    @cached_property
    def key(self) -> str:
        parts = self.seed, self.layout, self.cells, self.lengths, self.target_accept
        return job_key(NAME, *parts, source_digest())

    def order(self, timeout: float | None) -> Order:
        """A fit is one chain, so that workers share them."""
        return Order(NAME, self.key, _RUNNER, self, range(self.lengths.chains), timeout)

"""A survey's layout."""

from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Survey:
    items_per_page: tuple[int, ...]
    stop_page: int | None = None  # the page after which people are told that they may stop

    @property
    def pages(self) -> int:
        return len(self.items_per_page)

    @property
    def items(self) -> int:
        return sum(self.items_per_page)

    @property
    def items_seen(self) -> tuple[int, ...]:
        """Entry p − 1 is the number of items on the first p pages."""
        return tuple(accumulate(self.items_per_page))

    @property
    def description(self) -> dict[str, str]:
        stop = f"an instructed stop after page {self.stop_page}" if self.stop_page else "no stop"
        return {
            "Layout": f"{self.pages} pages, {self.items} items, {stop}",
            "Items per page": ", ".join(map(str, self.items_per_page)),
        }


SAPA = Survey((18,) * 4 + (25,) * 10, stop_page=4)
SAPA_RESPONDENTS = 23_680

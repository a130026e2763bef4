"""What a report needs besides the fits.

These records are stored as JSON, field for field, so they are part of the store's format. Fields
with a default may be absent from older stores.
"""

from pydantic import BaseModel, ConfigDict

from sbc_dropout.core.errors import InputError, nearest

AUTOMATIC = "automatic reference"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Subject(_Stored):
    """How a report speaks of a study."""

    title: str
    unit: str = "data set"
    size: int | None = None  # observations in a full data set
    symbols: dict[str, str] = {}
    settings: dict[str, str] = {}


class CheckEntry(_Stored):
    """One density check."""

    key: str
    model: str
    blocks: int


class Entry(_Stored):
    """One series of fits."""

    label: str
    key: str
    adapter: str
    simulations: int
    timeout: float | None
    expect: tuple[str, ...]
    about: str
    caveat: str
    twin: str  # the adapter that states the same model for a sound sampler
    size: int | None
    chains: int | None
    warmup: int | None
    draws: int | None
    options: dict[str, str]
    model: str = ""
    sampler: str = ""
    statement: str = ""  # equal for approaches that give one model to different samplers
    reference: Entry | None = None
    follow_ups: tuple[int, ...] = ()  # further simulations that its reference fitted
    timings: tuple[Entry, ...] = ()
    looks: tuple[int, ...] = ()  # the numbers of simulations at which it might have stopped
    check: CheckEntry | None = None  # of its own model
    reference_check: CheckEntry | None = None  # of the model that an automatic reference would fit

    @property
    def is_automatic(self) -> bool:
        return self.adapter == AUTOMATIC and not self.about

    @property
    def is_exact(self) -> bool:
        """A subject's own reference is checked against known answers, and gauges its own error."""
        # A user's function may have that name too.
        return self.adapter == "reference" and not self.about.startswith("Your function")


class Manifest(_Stored):
    name: str
    seed: int
    subject: Subject
    approaches: dict[str, Entry]
    opinions: dict[str, Entry]
    versions: dict[str, str]
    hardware: str
    workers: int

    def find(self, approach: str | None, simulation: int) -> Entry:
        """The approach that fitted that simulation. It need not be named if it is the only one."""
        if approach is None and len(self.approaches) > 1:
            raise InputError(f"name one of the approaches: {', '.join(self.approaches)}.")
        label = next(iter(self.approaches)) if approach is None else approach
        if label not in self.approaches:
            raise InputError(f"there is no approach '{label}'. {nearest(label, self.approaches)}")
        entry = self.approaches[label]
        if not 0 <= simulation < entry.simulations:
            last = entry.simulations - 1
            raise InputError(f"{label} has the simulations 0 to {last:,}, and no {simulation}.")
        return entry

"""The kinds of value that several sections share."""

import re
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Annotated, SupportsInt, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sbc_dropout.core import limits
from sbc_dropout.core.errors import nearest
from sbc_dropout.experiment.document import PlacedError

VERDICTS = ("faithful", "inconclusive", "biased", "unconverged")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: object) -> object:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise PlacedError((str(key),), f"unknown key. {nearest(key, cls.model_fields)}")
        return {} if given is None else given


def choose(name: object, kind: str, valid: Collection[str]) -> str:
    """The valid name, whatever the letter case."""
    spellings = {each.casefold(): each for each in valid} | {each: each for each in valid}
    if found := spellings.get(str(name)) or spellings.get(str(name).casefold()):
        return found
    raise ValueError(f"unknown {kind} '{name}'. {nearest(name, valid)}")


def between(low: int, high: int) -> BeforeValidator:
    def check(value: object) -> int:
        value = int(value) if isinstance(value, str) and value.isdecimal() else value
        if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
            raise ValueError(f"it should be a whole number, not {str(value)[:60]!r}.")
        whole = int(cast(SupportsInt, value))
        if whole > high:
            raise ValueError(f"{whole:,} is over the limit of {high:,}.")
        if whole < low:
            raise ValueError(f"it should be at least {low}, not {whole}.")
        return whole

    return BeforeValidator(check)


def _label(text: str) -> str:
    if not text.strip() or len(text) > limits.NAME_LENGTH or not text.isprintable():
        raise ValueError(f"it should be 1 to {limits.NAME_LENGTH} printable characters.")
    return text


def _folder_name(text: str) -> str:
    if re.search(r"[/\\]|^\w:", text) or not text.strip(". "):
        raise ValueError(
            f"{text!r} can't name a folder under reports/. Use --out for another place."
        )
    return text


def _as_list(value: object) -> object:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_mapping(value: object) -> object:
    """A list of names stands for those names with default settings."""
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return {name: {} for name in value}
    return value


def _chance(value: object) -> float:
    if not isinstance(value, float) or not 0 < value < 1:
        raise ValueError(f"it should lie between 0 and 1, not at {value!r}.")
    return value


def one_of(kind: str, valid: Collection[str]) -> AfterValidator:
    return AfterValidator(lambda name: choose(name, kind, valid))


OneOrMany, NamesOrMapping = BeforeValidator(_as_list), BeforeValidator(_as_mapping)
Label = Annotated[str, AfterValidator(_label)]
Name = Annotated[Label, AfterValidator(_folder_name)]
Seed = Annotated[int, between(0, 2**128)]
Simulations = Annotated[int, between(1, limits.SIMULATIONS)]
People = Annotated[int, between(1, limits.RESPONDENTS)]
Chance = Annotated[float, BeforeValidator(_chance)]
Seconds = Annotated[float, Field(gt=0, le=1e8)]
Verdict = Annotated[str, one_of("verdict", VERDICTS)]


class LengthsSection(Section):
    chains: Annotated[int, between(1, limits.CHAINS)] | None = None
    warmup: Annotated[int, between(0, limits.DRAWS)] | None = None
    draws: Annotated[int, between(8, limits.DRAWS)] | None = None


class Header(Section):
    name: Name | None = None
    seed: Seed = 1

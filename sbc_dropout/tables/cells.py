"""What the text of a cell means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from sbc_dropout.core.errors import InputError

# What R, pandas, SAS, SQL, Excel and SPSS write for an empty cell. "None" and "N/A" are answers.
MISSING = ("", "na", "nan", "<na>", ".", "null", "#n/a", "#null!")
_NUMBER = re.compile(r"[+\-−]?\d+(?:[.,]\d*)?(?:e[+\-]?\d+)?", re.I)
_BROKEN = re.compile(
    r"#(?:REF|DIV/0|VALUE|NUM|SPILL|CALC|BEZUG|WERT|ZAHL)!|#NAME\?|#{4,}|Err:\d{3}|[+\-−]?inf", re.I
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")


def to_number(text: str) -> float | None:
    return float(text.replace(",", ".").replace("−", "-")) if _NUMBER.fullmatch(text) else None


def is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING


def check_cell(text: str, row: int, column: str) -> None:
    if _BROKEN.fullmatch(text.strip()):
        raise InputError(
            f"row {row}, column '{column}': {text.strip()} is the result of a failed calculation. "
            "Mend the cell, or leave it empty."
        )


def composed(text: str) -> str:
    """One spelling for é, which macOS and some tools write as e and an accent."""
    return unicodedata.normalize("NFC", text)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the commonest of those that differ from it only in letter case or width.

    Case that carries meaning stays, as in the genotypes Aa and AA, or the codes xQ7b and Xq7B.
    """
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in Counter(labels).most_common():
        plain = label in (label.lower(), label.upper(), label.capitalize(), label.title())
        key = label.translate(_FULL_WIDTH).casefold()
        merges = plain and not _GENOTYPE.fullmatch(key)
        spellings[label] = usual.setdefault(key, label) if merges else label
    return spellings

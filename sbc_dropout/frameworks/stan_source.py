"""What Stan's compiler does not tell of a program: its data's sizes, and what it observes."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_TRANSFORMS = "log|log1p|sqrt"


class Declaration(NamedTuple):
    sizes: list[str]  # an expression for each axis
    upper: str  # its bound, or nothing


class Observed(NamedTuple):
    name: str  # in the data block
    transform: str  # NumPy's function of it that `log_lik` scores, or nothing
    is_discrete: bool


def _block(text: str, name: str) -> str:
    code = re.sub(r'(?s)"[^"]*"|//[^\n]*|/\*.*?\*/', "", text)
    heads = r"functions|(?:transformed\s+)?(?:data|parameters)|model|generated\s+quantities"
    parts = re.split(rf"(?:^|(?<=}}))\s*({heads})\s*{{", code)
    return dict(zip((" ".join(x.split()) for x in parts[1::2]), parts[2::2], strict=True)).get(
        name, ""
    )


def read_declarations(text: str) -> dict[str, Declaration]:
    found: dict[str, Declaration] = {}
    for statement in _block(text, "data").split(";")[:-1]:
        upper = re.search(r"upper\s*=\s*(\w+)\s*[,>]", statement)
        bare = re.sub(r"<.*>", " ", statement, flags=re.S)
        sizes = [x.strip() for axes in re.findall(r"\[(.*?)\]", bare) for x in axes.split(",")]
        names = re.findall(r"\w+", re.sub(r"\[.*?\]|\barray\b", " ", bare))[1:]
        found |= dict.fromkeys(names, Declaration(sizes, upper[1] if upper else ""))
    return found


def is_size(name: str, text: str) -> bool:
    """Whether a parameter has an axis of that length."""
    return bool(name and re.search(rf"[\[,]\s*{name}\s*[,\]]", _block(text, "parameters")))


def _scored(text: str) -> Iterator[tuple[str, str, bool]]:
    """For each density in the generated quantities: its first argument without indices, "d" or
    "m" for a mass, and whether it is all that its statement assigns."""
    for statement in _block(text, "generated quantities").split(";"):
        plain = re.sub(r"\[[^\]]*\]|\s", "", statement)
        for kind, argument in re.findall(r"_lp([dm])f\(([^|]*)\|", plain):
            call = plain.rpartition("=")[2]
            while (inner := re.sub(r"\([^()]*\)", "", call)) != call:
                call = inner
            yield argument, kind, bool(re.fullmatch(r"\w+_lp[dm]f", call))


def find_observed(text: str, inputs: Collection[str]) -> Observed | None:
    """The one variable of the data that the generated quantities score, if that is plain."""
    derived = re.sub(r"\[[^\]]*\]", "", _block(text, "transformed data"))
    pattern = rf"(\w+)\s*=\s*({_TRANSFORMS})\(\s*(\w+)\s*\)\s*;"
    aliases = {
        alias: f"{function}({name})" for alias, function, name in re.findall(pattern, derived)
    }
    found = set()
    for argument, kind, alone in _scored(text):
        transformed = re.fullmatch(rf"({_TRANSFORMS})\((\w+)\)", aliases.get(argument, argument))
        if argument in inputs:
            found.add(Observed(argument, "", kind == "m"))
        elif transformed and transformed[2] in inputs and alone:  # Another term may be a Jacobian.
            found.add(Observed(transformed[2], transformed[1], False))
        else:
            return None
    return found.pop() if len(found) == 1 else None

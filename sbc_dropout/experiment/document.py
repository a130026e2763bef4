"""An experiment's raw settings, and errors that say where in the file they are."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError

type Place = tuple[str | int, ...]
type Source = str | os.PathLike[str] | Mapping[str, object]
_NAMING_KEYS = (
    *("name", "items", "count", "weight", "group", "missing", "sheet", "source", "observed"),
    *("approaches", "reference_approach"),
)


class PlacedError(ValueError):
    """A wrong setting, with its keys from the section that raises it."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


@contextlib.contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Give errors raised inside this place."""
    try:
        yield
    except ValidationError as error:
        inner, cause = _explain(_causes(error)[0])
        raise PlacedError(place + inner, cause) from None
    except ValueError as error:
        raise PlacedError(place + getattr(error, "place", ()), str(error)) from None


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """A list whose only entry is wrong is not also too short."""
    problems = error.errors()
    return [each for each in problems if each["type"] != "too_short"] or problems


def _explain(problem: ErrorDetails) -> tuple[Place, str]:
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return problem["loc"] + getattr(cause, "place", ()), str(cause)
    if problem["type"] == "missing":
        return problem["loc"], "this setting is required."
    if problem["type"] == "too_long":
        return problem[
            "loc"
        ], f"its entries are over the limit of {problem['ctx']['max_length']:,}."
    if problem["type"] == "too_short":
        return problem["loc"], "it needs at least 1 entry."
    message = problem["msg"].replace("Input should", "it should").partition(" or instance")[0]
    return problem["loc"], f"{message}, not {str(problem['input'])[:60]!r}."


@dataclass(frozen=True)
class Document:
    settings: dict[str, object]
    path: Path | None = None
    root: Node | None = None
    stem: str = "experiment"  # its name, unless it has one

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            lines = [self._say(*_explain(problem)) for problem in _causes(error)[:10]]
            raise InputError("\n".join(lines)) from None
        except PlacedError as error:
            raise InputError(self._say(error.place, str(error))) from None

    def _say(self, place: Place, cause: str) -> str:
        keys = ".".join(map(str, place))
        where = f"{self.path}, line {_line(self.root, place)}" if self.root else ""
        return ": ".join(filter(None, (where, keys, cause)))


def read_document(source: Source) -> Document:
    if isinstance(source, Mapping):
        return Document(dict(source))
    path = Path(source)
    try:
        with path.open("rb") as file:
            text = file.read(limits.EXPERIMENT_BYTES + 1)
        if len(text) > limits.EXPERIMENT_BYTES:
            raise InputError(f"{path} is over the limit of {limits.EXPERIMENT_BYTES:,} bytes.")
        root = YAML(typ="safe", pure=True).compose(text)
        if not isinstance(root, MappingNode):
            raise InputError(f"{path} should hold settings, one `name: value` a line.")
        _check_size(root, path)
        _keep_names_as_typed(root)
        settings = YAML(typ="safe", pure=True).constructor.construct_document(root)
        return Document(settings, path, root, path.stem)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        cause = error.problem.partition(" with value")[0]
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: {cause}.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not valid UTF-8 YAML: {str(error)[:200]}") from None


def _keep_names_as_typed(node: Node, is_name: bool = False) -> None:
    """YAML would read the column 1.10 as the number 1.1, and 1_1 as 11."""
    if isinstance(node, ScalarNode) and is_name and not str(node.tag).endswith((":null", ":merge")):
        node.tag = "tag:yaml.org,2002:str"
    elif isinstance(node, SequenceNode):
        for entry in node.value:
            _keep_names_as_typed(entry, is_name)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            _keep_names_as_typed(key, is_name=True)
            if key.value not in ("options", "table"):  # Their values are the user's own.
                _keep_names_as_typed(value, key.value in _NAMING_KEYS)
            elif isinstance(value, MappingNode):
                for own_key, _ in value.value:
                    _keep_names_as_typed(own_key, is_name=True)


def _check_size(root: Node, path: Path) -> None:
    """Count values as if every alias were written out."""
    waiting, seen = [root], 1
    while waiting:
        node, before = waiting.pop(), len(waiting)
        if isinstance(node, MappingNode):
            waiting += [part for pair in node.value for part in pair]
        elif isinstance(node, SequenceNode):
            waiting += node.value
        seen += len(waiting) - before
        if seen > limits.EXPERIMENT_NODES:
            raise InputError(
                f"{path} holds over {limits.EXPERIMENT_NODES:,} values once its aliases are "
                "expanded, which is the limit."
            )


def _line(node: Node, place: Place) -> int:
    line = node.start_mark.line
    for key in place:
        entries = {}
        if isinstance(node, MappingNode):
            entries = {str(name.value): (name, value) for name, value in node.value}
        elif isinstance(node, SequenceNode):
            entries = {str(index): (value, value) for index, value in enumerate(node.value)}
        if str(key) in entries:
            start, node = entries[str(key)]
            line = start.start_mark.line
    return line + 1

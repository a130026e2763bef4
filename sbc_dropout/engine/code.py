"""Functions that a worker will load: ours by name, users' with their source.

Each kind has an `identity`, which changes with the code that it names. What that code goes on to
read is the business of `reuse`.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import pickle
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

import cloudpickle

from sbc_dropout.core.cache import digest_files
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.core.records import StanProgram, is_categorical
from sbc_dropout.engine import pickling

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARY_HOMES = (f"{sysconfig.get_path('stdlib')}/", f"{_PACKAGE}/", "<frozen ")
_LAZY = ("jax", "numpyro")
_shipped: set[Path] = set()  # files that a FileCode brought to this process


def digest(value: object) -> str:
    """Of JSON-like values; anything else counts by its `identity` or else its pickle."""

    def encode(other: Any) -> object:
        if hasattr(type(other), "identity"):
            return other.identity
        if hasattr(other, "tolist"):  # An array's pickle also tells how it lies in memory.
            kind = repr(other.dtype) if is_categorical(other) else str(other.dtype)
            return kind, other.tolist()
        return hashlib.sha256(pickling.dumps(other, placed=False)).hexdigest()

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=encode).encode()).hexdigest()


def versions(names: Iterable[str]) -> dict[str, str]:
    """Of those distributions that are installed."""
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


@dataclass(frozen=True)
class Builtin:
    module: str
    function: str

    @property
    def identity(self) -> object:
        file = _PACKAGE.parent / f"{self.module.replace('.', '/')}.py"
        return self.module, self.function, digest_files([file])

    def load(self) -> Any:
        return getattr(importlib.import_module(self.module), self.function)


def _load_lazy_modules(names: Iterable[str]) -> None:
    """ArviZ leaves lazy stand-ins for NumPyro and JAX, which an import of a submodule would leave
    half made. So they are imported first, and touching one loads it whole."""
    for name in names:
        module = importlib.import_module(name) if name in _LAZY else sys.modules.get(name)
        getattr(module, "__version__", None)


@dataclass(frozen=True)
class FileCode:
    """A user's file and the modules beside it that it imports. They travel as source."""

    path: Path
    function: str
    sources: tuple[tuple[str, bytes], ...]  # by path from the file's folder
    imports: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.path.name}:{self.function}"

    @property
    def identity(self) -> object:
        return self.name, self.sources

    @property
    def origin(self) -> object:
        """What tells it from other code, however it is edited."""
        return os.path.relpath(self.path), self.function

    def load(self) -> Any:
        _load_lazy_modules(self.imports)
        module = _import_sources(self.path, self.sources)
        if not hasattr(module, self.function):
            raise InputError(f"{self.path.name} has nothing named '{self.function}'.")
        return getattr(module, self.function)


@dataclass(frozen=True)
class LiveCode:
    """A function or a model from the user's running program."""

    name: str
    pickled: bytes
    digest: str

    @staticmethod
    def of(name: str, value: object) -> LiveCode:
        nameless = pickling.dumps(value, placed=False)
        return LiveCode(name, pickling.dumps(value), hashlib.sha256(nameless).hexdigest())

    @property
    def identity(self) -> object:
        """Its own file's code is in the pickle, so other edits to that file cost no fits."""
        return self.digest

    @property
    def origin(self) -> object:
        return self.identity

    def load(self) -> Any:
        _load_lazy_modules(name for name in _LAZY if name.encode() in self.pickled)
        return pickling.loads(self.pickled)


@dataclass(frozen=True)
class StanCode:
    path: Path
    text: str

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def identity(self) -> object:
        return self.name, self.text

    @property
    def origin(self) -> object:
        return os.path.relpath(self.path)

    def load(self) -> Any:
        return StanProgram(self.name, self.text)


type UserCode = FileCode | LiveCode | StanCode


def is_user_code(value: object) -> TypeGuard[UserCode]:
    return isinstance(value, FileCode | LiveCode | StanCode)


def _read_stan(path: Path, within: tuple[Path, ...] = ()) -> str:
    """With its includes written out, so that it travels whole."""
    if path in within:
        raise InputError(f"{path.name} includes itself.")

    def include(match: re.Match[str]) -> str:
        return _read_stan((*within, path)[0].parent / match[1].lstrip("/"), (*within, path))

    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"can't read {path}. {describe(error)}") from None
    return re.sub(r"""(?m)^[ \t]*#include\s+["'<]?([^\s"'>]+).*$""", include, text)


def user_code(source: object, folder: Path) -> UserCode:
    """From `file.py:function` or `file.stan`, relative to `folder`, or from the object itself."""
    if isinstance(source, str | Path) and str(source).lower().endswith(".stan"):
        path = (folder / Path(source).expanduser()).resolve()
        return StanCode(path, _read_stan(path))
    if not isinstance(source, str):
        try:
            return _live_code(source)
        except (TypeError, pickle.PicklingError) as error:
            advice = "Put it in a file, and name it as file.py:function."
            raise InputError(f"it can't be sent to a worker ({error}). {advice}") from None
    file, _, function = source.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise InputError(f"write '{source}' as file.py:function, or file.stan.")
    return _file_code((folder / Path(file).expanduser()).resolve(), function)


def _file_code(path: Path, function: str) -> FileCode:
    sources: dict[str, bytes] = {}
    imports, waiting = set[str](), [path]
    while waiting:
        file = waiting.pop()
        name = file.relative_to(path.parent).as_posix()
        if name in sources:
            continue
        try:
            sources[name] = file.read_bytes()
            tree = ast.parse(sources[name], file.name)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"can't read {file}. {describe(error)}") from None
        for module in set(_imported(tree)) - imports - {"sbc_dropout"}:
            imports.add(module)
            waiting += path.parent.glob(f"{module}.py")
            waiting += path.parent.glob(f"{module}/**/*.py")
    return FileCode(path, function, tuple(sorted(sources.items())), tuple(sorted(imports)))


def _imported(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def is_library(file: str) -> bool:
    """Whether a file is Python's, an installed package's or ours."""
    return "/site-packages/" in file or "/dist-packages/" in file or file.startswith(_LIBRARY_HOMES)


def _is_user_file(path: Path) -> bool:
    return not is_library(str(path)) and path.is_file()


def is_unlisted_user_file(path: Path) -> bool:
    """Whether a module's file is the user's, and in no job's key."""
    return _is_user_file(path) and path.resolve() not in _shipped


def _live_code(value: object) -> LiveCode:
    name = getattr(value, "__name__", type(value).__name__)
    inner = value
    while isinstance(inner, partial):
        inner = inner.func
    module = inspect.getmodule(inner)
    if inspect.isfunction(value):
        value = pickling.WithFormulaNames(value)
    if module is None or not _is_user_file(Path(getattr(module, "__file__", None) or "")):
        return LiveCode.of(name, value)
    # By value, so that a worker needs no access to the file.
    cloudpickle.register_pickle_by_value(module)
    try:
        return LiveCode.of(name, value)
    finally:
        cloudpickle.unregister_pickle_by_value(module)


@cache
def _import_sources(path: Path, sources: tuple[tuple[str, bytes], ...]) -> ModuleType:
    folder = path.parent
    if not all((folder / n).is_file() and (folder / n).read_bytes() == s for n, s in sources):
        # Another machine, or the file was edited after the run began.
        folder = Path(tempfile.mkdtemp(prefix="sbc-dropout-"))
        for name, source in sources:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)
    # Two plug-ins may each have a `helpers.py` of their own.
    local = {name.partition("/")[0].removesuffix(".py") for name, _ in sources if name != path.name}
    for loaded in [name for name in sys.modules if name.partition(".")[0] in local]:
        del sys.modules[loaded]
    sys.path.insert(0, str(folder))
    _shipped.update((folder / name).resolve() for name, _ in sources)
    spec = importlib.util.spec_from_file_location(f"plugin_{digest(sources)}", folder / path.name)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Compiled from the text that was digested: a .pyc can outlive a quick edit.
    exec(compile(dict(sources)[path.name], folder / path.name, "exec"), module.__dict__)
    # No other process can import it, so its functions travel whole to any that the user starts.
    cloudpickle.register_pickle_by_value(module)
    pickling.share(
        x
        for x in vars(module).values()
        if callable(x) and getattr(x, "__module__", "") == spec.name
    )
    return module

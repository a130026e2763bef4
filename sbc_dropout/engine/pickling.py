"""Users' functions on their way to a worker, and from there to processes of their own."""

import annotationlib
import functools
import io
import marshal
import multiprocessing
import pickle
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(len))
_SHAREABLE = (types.FunctionType, type, _CACHED_FUNCTION)
_tokens: dict[int, str] = {}  # by the id of a function or class
_shared: dict[str, object] = {}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A cached function pickles by name, which a worker can't find in a script or notebook."""
        if isinstance(value, _CACHED_FUNCTION) and _travels_whole(value.__module__):
            return _cache_again, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, annotationlib.ForwardRef):  # As in a dataclass's fields.
            return str, (value.__forward_arg__,)
        if isinstance(value, types.FunctionType):
            _quote_unknown_annotations(value)
        return super().reducer_override(value)


class _PlacedPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops a code object's file name, which tracebacks and debuggers need."""
        if isinstance(value, types.CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _quote_unknown_annotations(function: types.FunctionType) -> None:
    """cloudpickle evaluates annotations, which may name what only a type checker imports."""
    try:
        annotationlib.get_annotations(function)
    except NameError:
        as_text = annotationlib.Format.STRING
        function.__annotations__ = annotationlib.get_annotations(function, format=as_text)


def _travels_whole(module: str) -> bool:
    return module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()


def _cache_again(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


class WithFormulaNames:
    """A function with the globals that its formulas name, as "y ~ np.log(x)" does. No code refers
    to them, so they would not travel."""

    def __init__(self, function: types.FunctionType) -> None:
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        code, known = self._function.__code__, self._function.__globals__
        texts = (*code.co_consts, *map(known.get, code.co_names))
        formulas = " ".join(x for x in texts if isinstance(x, str) and "~" in x and "\n" not in x)
        # A bare name is more likely a column, unless it is an argument's value.
        words = re.findall(r"\b\w+(?=[.(])|(?<==)\w+", formulas)
        return _with_globals, (self._function, {x: known[x] for x in sorted(words) if x in known})


def _with_globals(function: types.FunctionType, values: dict[str, object]) -> object:
    function.__globals__.update(values)
    return function


def dumps(value: object, placed: bool = True) -> bytes:
    """Unless it is `placed`, the same code gives the same bytes in any file or notebook cell."""
    file = io.BytesIO()
    (_PlacedPickler if placed else _Pickler)(file).dump(value)
    return file.getvalue()


@functools.lru_cache(maxsize=64)
def loads(pickled: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    value = unpickler.load()
    share(each for each in unpickler.memo.copy().values() if not _is_importable(each))
    return value


def _is_importable(value: object) -> bool:
    if not isinstance(value, _SHAREABLE):
        return True
    module = sys.modules.get(value.__module__)
    return getattr(module, getattr(value, "__qualname__", ""), None) is value


def share(values: Iterable[object]) -> None:
    """Let `multiprocessing` send these functions and classes, which no process can import."""
    for value in values:
        if isinstance(value, _SHAREABLE) and id(value) not in _tokens:
            _tokens[id(value)] = token = uuid.uuid4().hex
            _shared[token] = value


@functools.cache
def _can_copy(token: str) -> bool:
    try:
        dumps(_shared[token])
    except TypeError, pickle.PicklingError:  # A forked process needs no copy.
        return False
    return True


@functools.cache
def _copy_together(tokens: tuple[str, ...]) -> bytes:
    return dumps({token: _shared[token] for token in tokens})


def _copy_of(token: str) -> bytes | None:
    """A module's functions go in one piece, so that they see the globals that each other set."""
    if not _can_copy(token):
        return None
    module = _shared[token].__module__
    fellows = [each for each, value in _shared.items() if value.__module__ == module]
    return _copy_together(tuple(filter(_can_copy, fellows)))


def _find_shared(token: str, copy: bytes | None) -> object:
    """A forked process has the very function, with its globals. Any other gets a copy."""
    if token not in _shared and copy is None:
        raise pickle.UnpicklingError("a function that can't be pickled was sent to a new process")
    return _shared[token] if token in _shared else loads(copy)[token]


def _reduce_shared(_: ForkingPickler, value: object) -> object:
    token = _tokens.get(id(value))
    return NotImplemented if token is None else (_find_shared, (token, _copy_of(token)))


def allow_multiprocessing() -> None:
    """Make `multiprocessing` work in this worker as it does in a script."""
    # loky leaves its own way of starting processes as the default. The platform's comes first.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    ForkingPickler.reducer_override = _reduce_shared  # type: ignore[method-assign,assignment]

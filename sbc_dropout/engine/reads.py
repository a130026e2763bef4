"""What a user's code reads besides its arguments: modules, files and environment variables.

Refitting a few stored fits shows most changes, but not one that alters only a rare data set.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import FrameType

from sbc_dropout.core.cache import cache_folder
from sbc_dropout.engine.code import is_library, is_unlisted_user_file

_VARIABLE = "$"  # before its name
_LOOKUPS = ("get", "getenv", "__contains__")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_MOST_READS = 2000

_seen_modules: set[str] = set()
_opened: set[str] = set()
_written: set[str] = set()
_reads: dict[str, str] = {}


def _digest(name: str) -> str | None:
    if name.startswith(_VARIABLE):
        return hashlib.sha256(repr(os.environ.get(name[1:])).encode()).hexdigest()[:16]
    if not Path(name).is_file():
        return None
    with Path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def have_changed(reads: Mapping[str, str]) -> bool:
    """A file that is not here may be on a cluster's disk, and is left to the refits."""
    return any(_digest(name) not in (was, None) for name, was in reads.items())


def as_seen_here(reads: Mapping[str, str]) -> dict[str, str]:
    """A worker's environment is not its parent's, which is the one that a later run can check."""
    return {name: was or _digest(name) or "" for name, was in reads.items()}


def _is_for_user(frame: FrameType | None) -> bool:
    """Whether a user's code led here, and neither an import nor code of ours."""
    while frame and is_library(name := frame.f_code.co_filename):
        if "importlib" in name or frame.f_globals.get("__package__", "") == __package__:
            return False
        frame = frame.f_back
    return frame is not None


def _on_audit(event: str, arguments: tuple) -> None:
    if event == "open" and isinstance(arguments[0], str | os.PathLike):
        path, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR):
            _written.add(os.path.realpath(path))
        elif _is_for_user(sys._getframe(1)):
            _opened.add(os.path.realpath(path))


@cache
def watch() -> None:
    """From now on, in this process."""
    look_up = type(os.environ).__getitem__

    def watched(environment: os._Environ, name: str) -> str:
        frame = sys._getframe(1)
        while frame.f_code.co_name in _LOOKUPS and is_library(frame.f_code.co_filename):
            frame = frame.f_back or frame
        if isinstance(name, str) and not is_library(frame.f_code.co_filename):
            _reads[_VARIABLE + name] = ""
        return look_up(environment, name)

    type(os.environ).__getitem__ = watched  # type: ignore[method-assign]
    sys.addaudithook(_on_audit)


def _new_modules() -> Iterable[str]:
    for name in sys.modules.keys() - _seen_modules:
        _seen_modules.add(name)
        # Not getattr, which would load a lazy module.
        file = inspect.getattr_static(sys.modules[name], "__file__", None)
        if isinstance(file, str) and is_unlisted_user_file(Path(file)):
            yield str(Path(file).resolve())


def _is_data(name: str) -> bool:
    """Not a library's cache, nor source that was opened for a traceback."""
    is_ours = name.startswith((*_SYSTEM, str(cache_folder()))) or "/.cache/" in name
    return not (is_ours or "/.pytensor/" in name or name.endswith(".py") or is_library(name))


def list_reads() -> dict[str, str]:
    """Digests, as each was first seen. A file that the process also wrote is no input."""
    files = [name for name in list(_opened) if _is_data(name) and len(_reads) < _MOST_READS]
    _opened.clear()
    for name in (*_new_modules(), *files):
        if name not in _reads and (digest := _digest(name)):
            _reads[name] = digest
    for name in _written & _reads.keys():
        del _reads[name]
    return _reads

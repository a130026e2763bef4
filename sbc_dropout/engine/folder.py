"""The output folder: one user at a time, whole files only, and nobody else's files."""

import contextlib
import glob
import itertools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from sbc_dropout.core.errors import StoreError

SIGNATURE = "written by sbc-dropout"
_OWNER = ".sbc-dropout-input"  # has a digest of the input whose results the folder holds
_HEAD = 1 << 16


@contextlib.contextmanager
def claim(folder: Path, signatures: Mapping[str, str], owner: str | None = None) -> Iterator[None]:
    """Lock the folder. `signatures` has, for each file to write, a text that marks it as ours."""
    lock = FileLock(folder / ".sbc-dropout.lock", blocking=False)
    try:
        for name, signature in signatures.items():
            check_ours(folder / name, signature)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StoreError(
            f"another run is using {folder}. Wait for it, or choose another folder with --out."
        ) from None
    except OSError as error:
        raise StoreError(f"can't use the folder {folder}: {error.strerror}.") from None
    try:
        if owner is not None:
            write_text(folder / _OWNER, owner)
        yield
    finally:
        lock.release()


def numbered(path: Path, suffix: str = "") -> Iterator[Path]:
    """The path, then with -2, -3, … before its `suffix`."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")


def default_folder(usual: Path, owner: str, results: Collection[str], adopt: bool) -> Path:
    """The usual folder, or a numbered one if that holds the `results` of other input.

    With `adopt`, results that name no owner are taken for this input's.
    """

    def is_owned(folder: Path) -> bool:
        return (folder / _OWNER).is_file() and (folder / _OWNER).read_bytes() == owner.encode()

    def is_free(folder: Path) -> bool:
        unmarked = adopt and not (folder / _OWNER).exists()
        return unmarked or not any((folder / name).exists() for name in results)

    taken = [usual, *sorted(usual.parent.glob(f"{glob.escape(usual.name)}-[0-9]*"))]
    taken = [f for f in taken if f == usual or f.name.removeprefix(f"{usual.name}-").isdigit()]
    return next(filter(is_owned, taken), None) or next(filter(is_free, numbered(usual)))


def check_ours(path: Path, signature: str) -> None:
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            if signature.encode() in file.read(_HEAD):
                return
    if path.exists() or path.is_symlink():
        raise StoreError(
            f"{path} was not written by sbc-dropout, and would be overwritten. "
            "Move it, or choose another place with --out."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is complete."""
    draft = path.with_name(f".sbc-dropout-draft-{path.name}")
    try:
        draft.unlink(missing_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"can't write {path}: {error.strerror or error}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")

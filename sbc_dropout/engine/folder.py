"""The output folder: one user at a time, whole files only, and nobody else's files."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from sbc_dropout.core.errors import StoreError

SIGNATURE = "written by sbc-dropout"
_HEAD = 1 << 16


@contextlib.contextmanager
def claim(folder: Path, signatures: Mapping[str, str]) -> Iterator[None]:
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
        yield
    finally:
        lock.release()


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

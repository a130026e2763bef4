"""The jobs of a folder's last run, kept beside its store so that a fit can be made again.

Unlike the store this is a pickle, so only `replay`, whose purpose is to run that code, opens it.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path

import cloudpickle

from sbc_dropout.calibration.plan import Job, Plan
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.engine import pickling
from sbc_dropout.engine.code import FileCode, StanCode, user_code
from sbc_dropout.engine.folder import SIGNATURE, replacing
from sbc_dropout.report.files import RECIPES

_HEAD = f"{SIGNATURE}\n".encode()
_RUN_AGAIN = "Run the calibration again, which reuses its fits, and then replay."


def write_recipes(folder: Path, plan: Plan) -> None:
    jobs = {approach.job.key: approach.job for approach in plan.approaches}
    with replacing(folder / RECIPES) as draft:
        draft.write_bytes(_HEAD + pickling.dumps(jobs))


def read_recipe(folder: Path, key: str) -> Job:
    try:
        return pickle.loads((folder / RECIPES).read_bytes().removeprefix(_HEAD))[key]
    except FileNotFoundError, KeyError:
        raise InputError(f"{folder} holds no code for this approach. {_RUN_AGAIN}") from None
    except Exception as error:  # Another version wrote it, or it needs a missing module.
        raise InputError(f"{RECIPES} can't be read. {_RUN_AGAIN} ({describe(error)})") from None


def with_current_files(job: Job) -> Job:
    """With the user's files as they are now, so that a breakpoint or a fix takes effect."""
    codes: list[object] = []

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, FileCode | StanCode):
                return None
            codes.append(_current(value))
            return len(codes) - 1

    class Unpacker(pickle.Unpickler):
        persistent_load: Callable[[int], object] = codes.__getitem__

    Packer(file := io.BytesIO()).dump(job)
    return Unpacker(io.BytesIO(file.getvalue())).load()


def _current(code: FileCode | StanCode) -> object:
    if not code.path.is_file():
        return code
    source = f"{code.path}:{code.function}" if isinstance(code, FileCode) else code.path
    return user_code(source, Path())

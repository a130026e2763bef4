"""The way that an error took through the user's code."""

import traceback

from sbc_dropout.engine.code import is_library

_MOST_FRAMES, _LONGEST = 40, 8000


def trace_user_code(error: BaseException | None) -> str:
    """From the user's first frame to the error, with libraries' frames in between left out. It is
    empty if no code of the user's was running. Our own errors often hide the first one."""
    while error is not None:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not (is_library(x.filename) or _is_compiled(x.filename))]
        if own:
            shown = own if own[-1] is frames[-1] else [*own, frames[-1]]
            lines = traceback.format_list(shown[-_MOST_FRAMES:])
            last = "".join(traceback.format_exception_only(error))[:2000]
            text = "".join(["Traceback (most recent call last):\n", *lines, last])
            return text[-_LONGEST:].strip().encode(errors="replace").decode()
        error = error.__cause__ or error.__context__
    return ""


def _is_compiled(file: str) -> bool:
    return file.endswith((".pyx", ".pxd"))

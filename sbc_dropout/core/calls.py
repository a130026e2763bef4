"""What a user's function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def call_signature(function: Callable[..., object]) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)

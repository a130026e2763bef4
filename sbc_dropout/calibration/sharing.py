"""What a worker's jobs share, so that each model is loaded and compiled only once."""

from dataclasses import replace

from sbc_dropout.core.protocols import Study, Target
from sbc_dropout.core.records import Settings
from sbc_dropout.engine.code import Builtin, digest

_studies: dict[str, Study] = {}
_targets: dict[tuple[Builtin, int, str], Target] = {}


def shared_study(study: Study) -> Study:
    return _studies.setdefault(digest(study), study)


def shared_target(state: Builtin, study: Study, settings: Settings) -> Target:
    """`state(study, settings)`, which no length changes."""
    key = state, id(study := shared_study(study)), digest([settings.size, settings.options])
    if key not in _targets:
        precision = str(settings.options.get("precision", "float64"))
        _targets[key] = replace(state.load()(study, settings), precision=precision)
    return _targets[key]

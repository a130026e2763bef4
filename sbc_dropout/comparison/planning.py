"""From a comparison of users' models to its jobs."""

from pathlib import Path

from sbc_dropout.comparison.job import Job
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.core.records import Data, Settings
from sbc_dropout.engine.code import Builtin, StanCode, UserCode, user_code
from sbc_dropout.experiment.document import at
from sbc_dropout.experiment.sources import load_table
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.frameworks.stan_setup import require_stan

_CANDIDATE = Builtin("sbc_dropout.comparison.own_model", "OwnModel")


def plan_comparison(settings: Comparison, folder: Path) -> tuple[list[Job], list[UserCode], Data]:
    """A job for each model; and the models and the table, which are their input."""
    codes = {}
    for label, section in settings.compare.models.items():
        with at("compare", "models", label):
            codes[label] = user_code(portable(section.model), folder)
            if isinstance(codes[label], StanCode):
                require_stan()
    with at("compare", "table"):
        table = load_table(settings.compare.table, folder)
    lengths = Settings(None, settings.chains, settings.warmup, settings.draws)
    jobs = [
        Job(
            seed=settings.seed,
            label=label,
            candidate=_CANDIDATE,
            arguments=(codes[label], table, section.transform),
            settings=lengths,
            has_user_code=True,
        )
        for label, section in settings.compare.models.items()
    ]
    return jobs, list(codes.values()), table

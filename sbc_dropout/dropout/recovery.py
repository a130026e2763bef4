"""Which of the drop-out models can be told apart."""

from pathlib import Path

from sbc_dropout.comparison.job import RecoveryJob
from sbc_dropout.comparison.pipeline import describe_run
from sbc_dropout.comparison.recovery import recover
from sbc_dropout.comparison.results import RecoveryResults
from sbc_dropout.dropout.models import Model, describe_priors
from sbc_dropout.dropout.responses.run import plan_job
from sbc_dropout.dropout.settings import SurveyRecovery
from sbc_dropout.engine.running import Engine


def recover_models(
    settings: SurveyRecovery, name: str, folder: Path, engine: Engine
) -> RecoveryResults:
    layout = settings.survey.layout
    models = [Model(key, layout, settings.priors) for key in settings.model_names]
    job = RecoveryJob(
        tuple(plan_job(model, [], settings) for model in models), settings.respondents
    )
    recovery = recover(job, settings.compare.recovery, settings.timeout, engine, "people")
    run = describe_run(name, settings.seed, "", {}, recovery.reused)
    return RecoveryResults(
        recovery, run, folder, layout.description | {"Priors": describe_priors(models)}
    )

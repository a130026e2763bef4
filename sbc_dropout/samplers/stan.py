"""Stan's NUTS, by CmdStanPy."""

import math

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings, Tuning, Values
from sbc_dropout.frameworks.stan import StanModel
from sbc_dropout.samplers.nuts import Run
from sbc_dropout.samplers.registry import MOST_CORRELATED, NutsOptions


def prepare(target: Target, settings: Settings, options: NutsOptions) -> Fitter[Posterior]:
    tuning = Tuning(settings.lengths(chains=4, warmup=1000, draws=1000), options.target_accept)
    run = compile_nuts(target, tuning)
    return Fitter(lambda data, seed: run(data, seed, tuning))


def compile_nuts(target: Target, first: Tuning) -> Run:
    model = target.model
    assert isinstance(model, StanModel)
    size = sum(map(math.prod, model.signature.shapes.values()))

    def run(data: Data, seed: int, tuning: Tuning, start: Values | None = None) -> Posterior:
        output = model.executable.run_nuts(
            model.data(target.encode(data)),
            seed,
            tuning.lengths,
            inits=start and [start, *[{}] * (tuning.lengths.chains - 1)],
            adapt_delta=tuning.target_accept,
            metric="dense_e" if tuning.correlated and size <= MOST_CORRELATED else "diag_e",
        )
        return Posterior.of_nuts({x: output[x] for x in target.wanted}, output["divergent__"])

    return run

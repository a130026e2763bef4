"""simuk's own simulate-and-fit loop on the summed-out models, as a second opinion."""

import contextlib
import io
import logging

import numpy as np
import numpyro
import simuk

from sbc_dropout.core.records import Array, Data, Fitter, OwnRanks, Settings
from sbc_dropout.dropout.generator import draw_respondents
from sbc_dropout.dropout.likelihood import Histogram, log_choose_table
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy


def _for_pymc(model: Model, people: int, chains: int, warmup: int, draws: int) -> dict[str, object]:
    import pymc as pm
    import pytensor.tensor as pt

    from sbc_dropout.dropout.implementations.pymc_summed_out import declare_priors, log_chances

    table = pt.constant(np.maximum(log_choose_table(model.survey), -1e300))

    def log_chance(y: pt.TensorVariable, *values: pt.TensorVariable) -> pt.TensorVariable:
        named = {name: x.squeeze() for name, x in zip(model.parameters, values, strict=True)}
        return log_chances(model, named, y, table[:, y])

    def no_answers(*_: Array, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.zeros(size, dtype=int)  # simuk asks for these, then uses the simulator's

    with pm.Model() as pymc_model:
        values = declare_priors(model).values()
        nobody = np.zeros(people, dtype=int)
        pm.CustomDist(
            "y", *values, logp=log_chance, random=no_answers, observed=nobody, dtype="int64"
        )
    lengths = {"chains": chains, "tune": warmup, "draws": draws}
    return {"model": pymc_model, "sample_kwargs": lengths | {"cores": 1, "progressbar": False}}


def _for_numpyro(
    model: Model, people: int, chains: int, warmup: int, draws: int
) -> dict[str, object]:
    import jax
    import numpyro.distributions as dist

    from sbc_dropout.dropout.cells import to_cells
    from sbc_dropout.dropout.implementations.numpyro_blocks import log_likelihood
    from sbc_dropout.dropout.implementations.numpyro_summed_out import declare_priors

    def numpyro_model(y: Array | None = None) -> None:
        values = declare_priors(model)
        counts = np.zeros(people, dtype=int) if y is None else np.asarray(y)
        cells = jax.device_put(to_cells(model, Histogram.of(counts)))
        whole = dist.Delta(counts, log_likelihood(model, values, cells), event_dim=1)
        numpyro.sample("y", whole, obs=y)

    return {
        # From NumPyro's default random start, many chains settle in a negligible mode.
        "model": numpyro.infer.NUTS(
            numpyro_model, dense_mass=True, init_strategy=numpyro.infer.init_to_median
        ),
        "data_dir": {"y": np.zeros(people, dtype=int)},
        # simuk ranks the first chain only.
        "sample_kwargs": {
            "num_warmup": warmup,
            "num_samples": chains * draws,
            "progress_bar": False,
        },
    }


def make_sbc(model: Model, framework: str, settings: Settings, count: int, seed: int) -> simuk.SBC:
    people = settings.size
    assert people is not None

    def simulator(seed: int, **truth: Array) -> Data:
        values = {name: float(truth[name]) for name in model.parameters}
        return {"y": draw_respondents(model, values, people, np.random.default_rng(seed)).answered}

    build = _for_pymc if framework == "pymc" else _for_numpyro
    arguments = build(model, people, *settings.lengths(2, 500, 500))
    return simuk.SBC(
        **arguments, num_simulations=count, seed=seed, simulator=simulator, progress_bar=False
    )


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[OwnRanks]:
    chains, _, draws = settings.lengths(2, 500, 500)
    logging.getLogger("pymc").setLevel(logging.ERROR)

    def fit(_: Data, seed: int) -> OwnRanks:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            sbc = make_sbc(study.model, str(settings.options["framework"]), settings, 1, seed)
            sbc.run_simulations()
        if not sbc.posteriors:  # simuk logs an error and carries on.
            raise RuntimeError(f"simuk made no fit: {said.getvalue()[-500:]}")
        ranks = sbc.simulations["prior_sbc"]
        return OwnRanks({name: int(ranks[name].item()) for name in ranks.data_vars}, chains * draws)

    return Fitter(fit)

"""Model 3 in Stan, with z and α summed out."""

import numpy as np

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings, StanProgram
from sbc_dropout.dropout.cells import occupied_cells
from sbc_dropout.dropout.likelihood import Histogram, make_target, to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Prior
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.starts import draw_starts, explore
from sbc_dropout.frameworks.stan import StanModel

_FAMILIES = {"StudentT": "student_t"}


def _declaration(name: str, prior: Prior) -> str:
    low, high = prior.bounds
    return f"real<lower={low!r}, upper={high!r}> {name};" if np.isfinite(low) else f"real {name};"


def _statement(name: str, prior: Prior) -> str:
    family = _FAMILIES.get(prior.family, prior.family.lower())
    return f"{name} ~ {family}({', '.join(repr(float(x)) for x in prior.arguments)});"


def program_text(model: Model) -> str:
    declarations = "\n  ".join(_declaration(*each) for each in model.priors.items())
    priors = "\n  ".join(_statement(*each) for each in model.priors.items())
    stop = ""
    if model.stop_page:
        stop = f"""log_pages += log1m(omega);
  log_pages[{model.stop_page}] = log_sum_exp(log_pages[{model.stop_page}], log(omega));"""
    return f"""data {{
  int P;                     // pages
  vector[P] items;           // seen by the end of each
  int C;                     // distinct counts
  vector[C] counts;
  vector[C] people;
  matrix[P, C] log_choose;
}}
transformed data {{
  vector[P] pages = linspaced_vector(P, 1, P);
}}
parameters {{
  {declarations}
}}
model {{
  // P(alpha = p) = theta (1 - theta)^(p - 1), but the last page takes all who reach it.
  vector[P] log_pages = (pages - 1) * log1m(theta);
  log_pages[1:(P - 1)] += log(theta);
  {stop}
  vector[P] logit_psi = beta0 + beta1 * pages;
  vector[P] none_answered = log_pages + items .* log1m_inv_logit(logit_psi);
  for (c in 1:C) {{
    target += people[c] * log_sum_exp(none_answered + counts[c] * logit_psi + log_choose[:, c]);
  }}
  {priors}
}}
"""


def state(study: DropoutStudy, settings: Settings) -> Target:
    model = study.model

    def encode(data: Data) -> Data:
        cells = occupied_cells(model, Histogram.of(data["answered"]))
        return cells | {"items": np.array(model.survey.items_seen)}

    example = encode({"answered": np.array([1])})
    program = StanProgram("model3.stan", program_text(model))
    return Target(StanModel(program, example), example, model.parameters, encode=encode)


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    """Stan's transforms are our search's, so the mode's covariance is a metric that it can use."""
    model, target = study.model, state(study, settings)
    program = target.model
    assert isinstance(program, StanModel)
    lengths = settings.lengths(chains=2, warmup=100, draws=400)

    def fit(data: Data, seed: int) -> Posterior:
        rng = np.random.default_rng(seed)
        modes = explore(make_target(model, Histogram.of(data["answered"])), rng).modes
        covariance = modes.axes[0].T @ modes.axes[0]
        output = program.executable.run_nuts(
            program.data(target.encode(data)),
            seed,
            lengths,
            inits=[to_values(model, point) for point in draw_starts(modes, lengths.chains, rng)],
            inv_metric=(covariance + covariance.T) / 2,
            # All of the warm-up tunes the step, and none replaces the metric.
            adapt_init_phase=0,
            adapt_metric_window=0,
            adapt_step_size=max(lengths.warmup, 1),
        )
        found = {name: output[name] for name in model.parameters}
        return Posterior(found, int(output["divergent__"].sum()))

    explore(make_target(model, Histogram.of(np.array([1]))), np.random.default_rng(0))  # Compiles.
    return Fitter(fit)

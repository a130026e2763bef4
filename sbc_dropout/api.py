"""The public functions. Each names its settings and hands them to `jobs`."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

from sbc_dropout import jobs
from sbc_dropout.engine.running import Execution
from sbc_dropout.experiment.document import Document, read_document

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    from numpy.typing import ArrayLike

    from sbc_dropout.calibration.check_results import DensityCheck
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.calibration.simulations import FittedSimulation
    from sbc_dropout.comparison.results import ComparisonResults
    from sbc_dropout.dropout.responses.results import AnalysisResults, BreakoffResults
    from sbc_dropout.dropout.simulate import SimulatedSurvey

type PathLike = str | os.PathLike[str]
type Keys = Mapping[str, object]  # a section of an experiment file
type Function = Callable[..., object] | str  # or "file.py:function"
type Table = PathLike | pd.DataFrame | Mapping[str, ArrayLike] | Callable[[], object]
type Priors = str | Mapping[str, str]
type Approaches = Mapping[str, Keys] | Sequence[str]


def _given(**settings: object) -> dict[str, object]:
    """`None` leaves a setting at the schema's default."""
    return {name: value for name, value in settings.items() if value is not None}


def run_experiment(
    experiment: PathLike | Keys,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    scheduler: object = None,
    fresh: bool = False,
    progress: bool = True,
) -> jobs.AnyResults:
    """Run an experiment, given as a YAML file or a mapping, and write its report into `out`.

    Returns the results, as DataFrames. Bad input raises InputError.

    workers:   processes; by default one for each core
    scheduler: a Dask scheduler's address, or a client
    fresh:     fit anew, though `out` holds fits that could be reused
    progress:  show a progress bar
    """
    return jobs.run(read_document(experiment), out, Execution(workers, scheduler, fresh, progress))


def rebuild_report(folder: PathLike) -> Results:
    """Write the report again from the fits that a calibration stored, finished or not."""
    return jobs.rebuild_report(Path(folder))


def replay(folder: PathLike, approach: str, simulation: int) -> FittedSimulation:
    """Make one of a calibration's fits again in this process, and save it in `folder`/replays.

    A debugger works, and whatever the fit raises is raised here. It runs the code that is stored in
    `folder`, or your files as they are now. The result has `truth`, `data` and `posterior`.
    """
    return jobs.replay(Path(folder), approach, simulation).simulation


def calibrate(
    model: object = None,
    out: PathLike | None = None,
    *,
    table: Table | None = None,
    observed: str | Sequence[str] = (),
    generator: Function | PathLike | None = None,
    simulator: Function | None = None,
    datasets: Iterable[tuple[Keys, Keys]] | Function | None = None,
    quantities: Mapping[str, Function] | None = None,
    keep: Function | None = None,
    posterior: bool = False,
    variables: str | Sequence[str] = (),
    approaches: Approaches | None = None,
    simulations: int | None = None,
    min_simulations: int = 30,
    max_simulations: int | None = None,
    density_check: int | None = None,
    reference: int | None = None,
    reference_approach: str | None = None,
    name: str | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: object = None,
    fresh: bool = False,
    progress: bool = True,
) -> Results:
    """Calibrate a PyMC, Bambi, NumPyro or Stan model, and write the report into `out`.

    model:       the model, a function that builds it, "file.py:function" or "file.stan"; or None
                 with a `generator`
    table:       its covariates and outcomes; each argument gets the column of its name
    observed:    NumPyro only: the outcome's sample sites, if they get no data
    generator:   `generator(seed)` returns (parameters, data); or a Stan program that draws them
    simulator:   `simulator(**parameters, seed)`, in place of the model's own forward draws
    datasets:    ready-made pairs (parameters, data)
    quantities:  further test quantities, as {name: function(draws, data)}
    keep:        `keep(data)` is false for a data set to reject
    posterior:   draw the truths from the fit to your own outcomes
    variables:   the parameters and deterministics to test; by default all
    approaches:  {label: settings}, such as {"quick": {"sampler": "laplace"}}; by default `nuts`
    simulations: data sets to simulate and fit; by default, as many as each verdict needs
    min_simulations, max_simulations: the bounds on that; the cap is 1,000 by default
    density_check: simulations for the check that needs no fit; by default as needed, 0 for none
    reference_approach: the label of an approach to compare the others with
    reference:   how many simulations are compared with it, or with the automatic reference
    name:        the report's title, and its folder under reports/ if there is no `out`

    The last four are as in `run_experiment`.
    """
    study = _given(
        table=table,
        observed=observed,
        generator=generator,
        simulator=simulator,
        datasets=datasets,
        quantities=quantities,
        variables=variables,
        keep=keep,
        posterior=posterior,
    )
    settings = _given(
        study=study | {"model": model},
        approaches=approaches,
        simulations=simulations,
        min_simulations=min_simulations,
        max_simulations=max_simulations,
        density_check=density_check,
        reference=reference,
        reference_approach=reference_approach,
        name=name,
        seed=seed,
    )
    document = Document(settings, stem="calibration")
    return cast("Results", jobs.run(document, out, Execution(workers, scheduler, fresh, progress)))


def check_model(
    model: object,
    *,
    table: Table | None = None,
    observed: str | Sequence[str] = (),
    generator: Function | PathLike | None = None,
    simulator: Function | None = None,
    datasets: Iterable[tuple[Keys, Keys]] | Function | None = None,
    keep: Function | None = None,
    posterior: bool = False,
    simulations: int | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: object = None,
    progress: bool = True,
) -> DensityCheck:
    """Test whether a model's log density matches the simulator. It makes no fit, and no file.

    The result has `flagged`, `suspects` (parameters, the likeliest first), `terms` and `sentence`.
    The parameters are `calibrate`'s. Without a `generator`, `simulator` or `datasets` of your own,
    the model is held only to its own forward draws.
    """
    study = _given(
        table=table,
        observed=observed,
        generator=generator,
        simulator=simulator,
        datasets=datasets,
        keep=keep,
        posterior=posterior,
    )
    settings = _given(study=study | {"model": model}, density_check=simulations, seed=seed)
    return jobs.check(Document(settings), Execution(workers, scheduler, progress=progress))[0]


def calibrate_draws(
    truths: Keys | Iterable[Keys] | ArrayLike,
    draws: Keys | Iterable[object] | ArrayLike,
    out: PathLike | None = None,
    *,
    name: str | None = None,
    seed: int = 1,
) -> Results:
    """Judge fits that were made elsewhere, and write the report into `out`.

    truths: {name: array (simulation, ...)}, or a list with a mapping for each simulation
    draws:  {name: array (simulation, chain, draw, ...)}, with no chain axis for independent draws;
            or a list with a mapping or a DataTree for each fit, and None for one that failed

    Give both a `log_likelihood` if you can: without it, a fit that ignores some data passes.
    """
    document = Document(_given(name=name, seed=seed), stem="calibration")
    return jobs.calibrate_draws(truths, draws, document, out)


def assert_calibrated(
    model: object = None,
    simulations: int | None = None,
    *,
    out: PathLike | None = None,
    table: Table | None = None,
    observed: str | Sequence[str] = (),
    generator: Function | PathLike | None = None,
    simulator: Function | None = None,
    datasets: Iterable[tuple[Keys, Keys]] | Function | None = None,
    quantities: Mapping[str, Function] | None = None,
    keep: Function | None = None,
    posterior: bool = False,
    variables: str | Sequence[str] = (),
    approaches: Approaches | None = None,
    min_simulations: int = 120,
    max_simulations: int | None = None,
    density_check: int | None = None,
    reference: int | None = None,
    reference_approach: str | None = None,
    name: str | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: object = None,
    fresh: bool = False,
    progress: bool = False,
) -> None:
    """Raise AssertionError unless every approach is faithful, or meets its own `expect`.

    The parameters are `calibrate`'s. It makes at least 120 simulations, which meet a fault in 4% of
    data sets 99 times in 100. Without `out`, the report is kept only if the check fails.
    """
    arguments = dict(locals())
    __tracebackhide__ = True
    from sbc_dropout.calibration.wording import objections

    scratch = Path(tempfile.mkdtemp(prefix="sbc-dropout-"))
    arguments["out"] = out or scratch
    reasons = []
    try:
        results = calibrate(**arguments)
        reasons = objections(results)
    finally:
        if out or not reasons:
            shutil.rmtree(scratch)
    if reasons:
        raise AssertionError("\n".join([*reasons, f"Report: {results.folder / 'index.html'}"]))


def compare_models(
    models: Mapping[str, object],
    out: PathLike | None = None,
    *,
    table: Table | None = None,
    leave_out: str | None = None,
    forward: int | None = None,
    refits: int | None = None,
    recovery: int | None = None,
    source: str = "",
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    timeout: float | None = None,
    name: str | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: object = None,
    fresh: bool = False,
    progress: bool = True,
) -> ComparisonResults:
    """Fit each model to its own observations, compare them, and write the report into `out`.

    `results.models` has each model's LOO, log evidence, probability and stacking weight.

    models:  {label: model}, or {label: {"model": model, "transform": "log", "evidence": function}};
             `evidence(data, *, seed)` returns your own log evidence, in place of ours;
             "potentials": "prior" says that the model's potentials shape its prior
    table:   the data; each argument of a model's function gets the column of its name
    leave_out: a column of groups, each of which is left out whole
    forward: predict each row (or group) from those before it, after learning from this many
    refits:  the most fits made where importance sampling fails; by default 10, or 50 `forward`
    recovery: data sets to simulate, to see how often the comparison picks the true model
    source:  a sentence on the data's origin, for the report
    chains, warmup, draws: by default 4, 1,000 and 1,000
    timeout: seconds for each model; one that takes longer is left unranked

    The last four are as in `run_experiment`.
    """
    checks = _given(leave_out=leave_out, forward=forward, refits=refits, recovery=recovery)
    settings = _given(
        compare={"models": models, "table": table, "source": source} | checks,
        chains=chains,
        warmup=warmup,
        draws=draws,
        timeout=timeout,
        name=name,
        seed=seed,
    )
    execution = Execution(workers, scheduler, fresh, progress)
    return cast(
        "ComparisonResults", jobs.run(Document(settings, stem="comparison"), out, execution)
    )


def fit_responses(
    responses: PathLike | pd.DataFrame,
    out: PathLike | None = None,
    *,
    items: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    count: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    order: Literal["fixed", "random"] | None = None,
    finished: str | None = None,
    last_page: str | None = None,
    covariates: str | Sequence[str] | Keys = (),
    drop: Keys | None = None,
    missing: object = None,
    sheet: str | None = None,
    encoding: str | None = None,
    source: str = "",
    pages: str | Sequence[int] | None = None,
    items_per_page: str | Sequence[int] | None = None,
    stop_page: int | Literal["usual"] | None = "usual",
    survey: Keys | None = None,
    priors: Priors = "book",
    models: str | Sequence[str] = (),
    posterior_sbc: Keys | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    timeout: float | None = None,
    name: str | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: object = None,
    fresh: bool = False,
    progress: bool = True,
) -> AnalysisResults | BreakoffResults:
    """Find where people left a survey, from a file or a DataFrame; write the report into `out`.

    If the items have a fixed order, `results.breakoff` has `finish_rate`, `table`, `losses` and
    `effects`. Otherwise the count models are fitted, and ranked in `results.models`.

    items:     the item columns of a wide table, as patterns such as "q_*" or ranges as "Q1:Q20"
    exclude:   columns among those that are no items
    count:     in place of `items`, a column of items answered
    weight:    a column of how many people each row stands for
    group:     a column of groups to compare
    order:     of the items; by default it is decided from the layout and the columns
    finished, last_page: the export's own markers; the first may be "column=value"
    covariates: columns that may change the hazard, or {column: its baseline level}
    drop:      rows to leave out, as {column: values}
    missing:   further codes for no answer, such as [-9]
    sheet, encoding: which sheet or R table to read, and the text's encoding
    source:    a sentence on the data's origin, for the report
    pages:     the items on each page (or `items_per_page`); without it, we work item by item
    stop_page: the page after which people may stop, or None; usually 4 for SAPA's pages alone
    survey:    those two as an experiment's `survey` section
    models:    count models; by default none for a fixed order, and all for a random one
    posterior_sbc: also calibrate near the data, as {"simulations": 200, "approaches": [...]}
    chains, warmup, draws: by default 2, 300 and 700; for count models 4, 100 and 1,000
    timeout:   seconds for each model; one that takes longer is left unranked

    The last four are as in `run_experiment`.
    """
    layout = dict(survey or {}) | _given(items_per_page=items_per_page if pages is None else pages)
    if stop_page != "usual":
        layout["stop_page"] = stop_page
    data = _given(
        items=items,
        exclude=exclude,
        order=order,
        finished=finished,
        last_page=last_page,
        covariates=covariates,
        drop=drop,
        count=count,
        weight=weight,
        group=group,
        missing=missing,
        sheet=sheet,
        encoding=encoding,
        source=source,
    )
    settings = _given(
        data=data | {"path": responses},
        survey=layout,
        priors=priors,
        models=models,
        posterior_sbc=posterior_sbc,
        chains=chains,
        warmup=warmup,
        draws=draws,
        timeout=timeout,
        name=name,
        seed=seed,
    )
    stem = Path(responses).stem if isinstance(responses, str | os.PathLike) else "responses"
    execution = Execution(workers, scheduler, fresh, progress)
    return cast(
        "AnalysisResults | BreakoffResults", jobs.run(Document(settings, stem=stem), out, execution)
    )


def simulate_survey(
    *,
    wide: bool = False,
    truth: Mapping[str, float] | None = None,
    survey: Keys | None = None,
    priors: Priors = "book",
    model: str = "model3",
    respondents: int | None = None,
    seed: int = 1,
) -> SimulatedSurvey:
    """A table and its true parameters, drawn from the priors but for those that `truth` fixes.

    The other settings are an experiment's, and the survey is that experiment's simulation 0. The
    table has one count a person or, if `wide`, one column an item.
    """
    from sbc_dropout.dropout.simulate import draw_survey

    settings = _given(survey=survey, priors=priors, model=model, respondents=respondents, seed=seed)
    return draw_survey(settings, truth or {}, wide)


def pymc_model(
    answered: ArrayLike, survey: Keys | None = None, priors: Priors = "book"
) -> pm.Model:
    """Model 3, summed out, as an ordinary PyMC model of `theta`, `omega`, `beta0` and `beta1`.

    answered: how many items each person answered
    survey:   {"items_per_page": [...], "stop_page": ...}; by default SAPA's
    priors:   "book", "sapa", or texts such as {"theta": "Beta(3, 17)"}

    A sampler's default starts fall near the heaviest mode of β, which is found from the data.
    """
    from sbc_dropout.dropout.implementations.pymc_summed_out import summed_out
    from sbc_dropout.dropout.take_home import gather

    return summed_out(*gather(answered, survey, priors))


def numpyro_model(
    answered: ArrayLike, survey: Keys | None = None, priors: Priors = "book"
) -> Callable[[], None]:
    """Model 3, summed out, as an ordinary NumPyro model function that takes no arguments.

    The parameters and the starts are as in `pymc_model`.
    """
    from sbc_dropout.dropout.implementations.numpyro_summed_out import summed_out
    from sbc_dropout.dropout.take_home import gather

    return partial(summed_out, *gather(answered, survey, priors))

"""The command line. Each command imports what it needs, so that `--help` is quick."""

import argparse
import atexit
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.threads import COLLECT_EVERY, WORKER_ENVIRONMENT

if TYPE_CHECKING:
    from sbc_dropout.jobs import AnyResults

type Arguments = dict[str, Any]  # as argparse gives them
_DATA_OPTIONS = {
    "count": "in place of --items: a column of items answered",
    "weight": "a column of how many people each row stands for",
    "group": "a column of groups to compare",
    "order": "fixed or random: the order of items; by default we decide, and say so",
    "finished": "the export's own column that marks who finished, or COLUMN=VALUE",
    "last_page": "the export's own column of the last page",
    "sheet": "the sheet or R table to read",
    "encoding": "if not UTF-8, UTF-16 or Windows-1252",
}
_LISTS = ("items", "exclude", "covariates", "missing", "models")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 1 an `expect` or a check failed; 2 bad input; 130 stopped."""
    options = _parser().parse_args(arguments, argparse.Namespace(is_program=arguments is None))
    if options.is_program:
        gc.set_threshold(COLLECT_EVERY)
        atexit.register(gc.freeze)  # Spares a last collection of everything that was imported.
    try:
        with _interruptible():
            return options.command(options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # As after `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished fits are stored: run the same command again (without --fresh) to "
            "resume, or `sbc-dropout report DIR` for a partial report.",
            file=sys.stderr,
        )
        return 130


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C, or a cluster's SIGTERM, is raised again if a library swallows it."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    before = {
        number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:  # It may also have been turned into another error, as an import does.
            raise KeyboardInterrupt


def _run(options: argparse.Namespace) -> int:
    from sbc_dropout.api import run_experiment

    execution = _given(options, "workers", "scheduler", "fresh")
    return _close(run_experiment(options.experiment, options.out, **execution))


def _check(options: argparse.Namespace) -> int:
    from sbc_dropout import jobs
    from sbc_dropout.engine.running import Execution
    from sbc_dropout.experiment.document import Document, read_document

    study = _given(options, "table", "generator", "simulator")
    if ".py:" in options.file or options.file.lower().endswith((".py", ".stan")):
        document = Document({"study": study | {"model": options.file}})
    elif study:
        raise InputError(f"--{min(study)} is for a model. An experiment has it under `study`.")
    else:
        document = read_document(options.file)
    checks = jobs.check(document, Execution(options.workers, options.scheduler))
    print("\n".join(check.sentence for check in checks))
    return int(any(check.flagged for check in checks))


def _fit(options: argparse.Namespace) -> int:
    from sbc_dropout.api import fit_responses

    settings = _survey_settings(options)
    settings |= _given(
        options,
        *_DATA_OPTIONS,
        *_LISTS,
        "timeout",
        "workers",
        "scheduler",
        "fresh",
    )
    for name in settings.keys() & _LISTS:
        settings[name] = [part for text in settings[name] for part in text.split(",") if part]
    for column, value in options.drop:
        settings.setdefault("drop", {}).setdefault(column, []).append(value)
    if options.posterior_sbc is not None:
        settings["posterior_sbc"] = {
            "simulations": options.posterior_sbc,
            "approaches": ["numpyro"],
        }
    return _close(fit_responses(options.file, options.out, **settings))


def _report(options: argparse.Namespace) -> int:
    from sbc_dropout.api import rebuild_report

    return _close(rebuild_report(options.folder))


def _replay(options: argparse.Namespace) -> int:
    if options.is_program and not WORKER_ENVIRONMENT.items() <= os.environ.items():
        # Python and NumPy read these as they start, and must hash and round as a worker did.
        os.execve(sys.executable, sys.orig_argv, os.environ | WORKER_ENVIRONMENT)
    from sbc_dropout import jobs
    from sbc_dropout.calibration.replaying import describe_replay

    print(describe_replay(jobs.replay(options.folder, options.approach, options.simulation)))
    return 0


def _simulate(options: argparse.Namespace) -> int:
    from sbc_dropout.dropout.simulate import fit_command, free_path, write_survey

    settings = _survey_settings(options) | _given(options, "model", "respondents")
    path = options.out or free_path(Path("simulated.csv"))
    beside = write_survey(path, settings, dict(options.set), options.wide)
    print(f"Simulated responses: {path}\nTheir true parameters: {beside}")
    print(f"Fit them with: {fit_command(path, settings, options.wide)}")
    return 0


def _init(options: argparse.Namespace) -> int:
    starter = resources.files("sbc_dropout").joinpath("starter.yaml").read_bytes()
    try:
        with options.file.open("xb") as file:
            file.write(starter)
    except OSError as error:
        raise InputError(f"can't write {options.file}: {error.strerror}.") from None
    print(f"Wrote {options.file}. Run it with: sbc-dropout run {options.file}")
    return 0


def _close(results: AnyResults) -> int:
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.calibration.wording import show_verdicts
    from sbc_dropout.report.files import PAGE

    if isinstance(results, Results):
        show_verdicts(results)
    else:
        _show_other(results)
    print(f"Report: {results.folder / PAGE}")
    return 1 if results.unmet else 0


def _show_other(results: AnyResults) -> None:
    from sbc_dropout.comparison.results import ComparisonResults, RecoveryResults
    from sbc_dropout.comparison.wording import show_comparison, show_recovery
    from sbc_dropout.dropout.breakoff.wording import show_breakoff
    from sbc_dropout.dropout.responses.results import AnalysisResults, BreakoffResults
    from sbc_dropout.dropout.responses.wording import show_analysis

    match results:
        case AnalysisResults():
            show_analysis(results)
        case BreakoffResults():
            show_breakoff(results.breakoff)
        case RecoveryResults():
            show_recovery(results.recovery)
        case ComparisonResults():
            show_comparison(results)


def _given(options: argparse.Namespace, *names: str) -> Arguments:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _survey_settings(options: argparse.Namespace) -> Arguments:
    survey = _given(options, "items_per_page", "stop_page")
    if options.stop_page == 0:
        survey["stop_page"] = None
    return {"survey": survey} | _given(options, "priors", "seed")


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} like theta=0.14") from None


def _pair(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} like Status=Spam")
    return column, value


def _add_survey_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pages", dest="items_per_page", help="items × pages, as in SAPA's 18x4,25x10")
    add("--stop-page", type=int, help="the page after which people may stop; 0 for none")
    add("--priors", help="book (default) or sapa")
    add("--seed", type=int, help="default: 1")


def _add_worker_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=int, metavar="N", help="default: one for each core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")


def _add_execution_options(parser: argparse.ArgumentParser, default_folder: str) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help=default_folder)
    _add_worker_options(parser)
    add("--fresh", action="store_true", help="fit anew, though fits are stored")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sbc-dropout", description="Simulation-based calibration and model comparison."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, function: Callable[[argparse.Namespace], int], text: str
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text)
        added.set_defaults(command=function)
        return added

    run = command("run", _run, "Run an experiment file, or resume it.")
    run.add_argument("experiment", type=Path, help="a YAML file")
    _add_execution_options(run, "default: reports/NAME")

    check = command("check", _check, "Test a model's density against the simulator, with no fit.")
    add = check.add_argument
    add("file", metavar="FILE", help="an experiment, or a model: file.py:function or file.stan")
    add("--table", metavar="FILE", help="the model's covariates and outcomes")
    add("--generator", metavar="FUNCTION", help="of parameters and data, as file.py:function")
    add("--simulator", metavar="FUNCTION", help="of data, given the model's parameters")
    _add_worker_options(check)

    fit = command("fit", _fit, "Show where people left a survey, from its file of responses.")
    add = fit.add_argument
    several: Arguments = {"nargs": "*", "action": "extend"}
    add("file", type=Path, help="CSV, TSV, xlsx, Parquet, SPSS or RData")
    add("--items", **several, metavar="PATTERN", help="the item columns: 'q_*', or Q1:Q20")
    add("--exclude", **several, metavar="PATTERN", help="columns among those that are no items")
    add("--covariates", **several, metavar="NAME", help="columns, each perhaps as NAME=BASELINE")
    add("--drop", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="such rows")
    add("--missing", **several, metavar="CODE", help="further codes for no answer, as in -9")
    for name, text in _DATA_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", metavar="NAME", help=text)
    _add_survey_options(fit)
    add("--models", **several, metavar="MODEL", help="count models; for a random order, all")
    add("--posterior-sbc", type=int, metavar="N", help="also calibrate near the data, N times")
    add("--timeout", type=float, metavar="SECONDS", help="leave out a model that takes longer")
    _add_execution_options(fit, "default: reports/ and the file's name")

    simulate = command("simulate", _simulate, "Write a simulated survey, and its truth beside it.")
    add = simulate.add_argument
    add("--out", type=Path, metavar="FILE", help=".csv, .tsv or .tab; default: simulated.csv")
    add("--wide", action="store_true", help="one column an item, in place of one count a person")
    add("--respondents", type=int, metavar="N", help="default: 23680")
    add("--model", help="default: model3")
    add("--set", type=_assignment, action="append", default=[], help="fix one, as in theta=0.14")
    _add_survey_options(simulate)

    add = command("report", _report, "Rebuild a calibration's report from its store.").add_argument
    add("folder", type=Path, metavar="DIR")

    add = command("replay", _replay, "Make one fit again here, and save it for ArviZ.").add_argument
    add("folder", type=Path, metavar="DIR", help="a calibration's; the code stored there is run")
    add("approach", metavar="APPROACH")
    add("simulation", type=int, metavar="K", help="its number, from 0")

    add = command("init", _init, "Write a commented starter experiment.").add_argument
    add("file", type=Path, nargs="?", default="experiment.yaml", help="default: experiment.yaml")
    return parser

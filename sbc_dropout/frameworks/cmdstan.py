"""A Stan program in the real CmdStan: compiled once, then run."""

import contextlib
import io
import logging
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cmdstanpy
import numpy as np
import stanio
from filelock import FileLock

from sbc_dropout.core.cache import cache_folder
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array, Lengths, StanProgram, Values
from sbc_dropout.engine.code import digest

type StanData = Mapping[str, object]

_DIGITS = 17  # CmdStan's usual 8 would round a simplex off its support, and make ties
_PATH = "diagnostic_file=path.csv"
logging.getLogger("cmdstanpy").disabled = True  # It reports each chain's start and end.


def _compiler() -> dict[str, str]:
    """conda's CmdStan links only with conda's compiler, which an inactive environment hides."""
    own = sorted(Path(cmdstanpy.cmdstan_path()).resolve().parent.glob("*-conda-*-c++"))
    return {"CXX": str(own[0])} if own and "CXX" not in os.environ else {}


@cache
def compile_program(program: StanProgram) -> Executable:
    """Once for all workers and later runs."""
    folder = cache_folder("stan", digest([program.text, cmdstanpy.cmdstan_version()])[:16])
    folder.mkdir(parents=True, exist_ok=True)
    source, done = folder / "program.stan", folder / "compiled"
    with FileLock(folder / "lock"):
        try:
            if not done.exists():  # A compiler that was stopped may have left half a file.
                source.write_text(program.text)
                cmdstanpy.compile_stan_file(source, force=True, cpp_options=_compiler())
                done.touch()
            return Executable(cmdstanpy.CmdStanModel(source), program.name)
        except ValueError as error:
            said = re.search(r"(?s)(Syntax|Semantic) error.*?(?=\nmake)", str(error))
            cause = (said[0] if said else str(error)[-1500:]).replace(source.name, program.name)
            raise InputError(f"{program.name} does not compile. {cause}") from None


class _Run(NamedTuple):
    folder: Path
    complaint: str  # all that it printed, if it failed


class Executable:
    def __init__(self, model: cmdstanpy.CmdStanModel, name: str) -> None:
        self._model = model
        self._name = name
        info = model.src_info()
        self.inputs: dict[str, Any] = info["inputs"]
        self.parameters: dict[str, Any] = info["parameters"]
        self.outputs = self.parameters | info["transformed parameters"]
        self.generated: dict[str, Any] = info["generated quantities"]
        self.outputs |= self.generated

    def run_nuts(self, data: StanData, seed: int, lengths: Lengths, **settings: Any) -> Values:
        chains, warmup, draws = lengths
        settings |= {"chains": chains, "iter_warmup": max(warmup, 1), "iter_sampling": draws}
        return self.sample(data, seed, **settings)

    def sample(self, data: StanData, seed: int, **settings: Any) -> Values:
        """Every column of CmdStan's output, as (chain, draw, ...). `settings` are CmdStanPy's."""
        with tempfile.TemporaryDirectory(prefix="sbc-dropout-") as folder:
            try:
                fit = self._model.sample(
                    data,
                    seed=seed % 2**31,
                    parallel_chains=1,
                    output_dir=folder,
                    sig_figs=_DIGITS,
                    show_progress=False,
                    **settings,
                )
            except RuntimeError as error:
                consoles = sorted(Path(folder).glob("*stdout*"))
                raise self._stopped(consoles[0].read_text() if consoles else str(error)) from None
            return self._read(list(map(str, fit.csv_files)))

    def log_density(self, draws: Values, data: StanData) -> Array:
        """Up to a constant, and with no Jacobian."""
        method = "log_prob constrained_params=draws.csv jacobian=0"
        return self._run_on_draws(method, draws, data, 0)["lp__"]

    def generate(self, draws: Values, data: StanData, seed: int) -> Values:
        method = "generate_quantities fitted_params=draws.csv"
        return self._run_on_draws(method, draws, data, seed)

    @contextlib.contextmanager
    def _standing_at(self, values: Values, data: str) -> Iterator[Path]:
        """The folder of a sampler that took one step of no length. `data` is JSON."""
        method = "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=hmc engine=static"
        method += " int_time=1e-30 stepsize=1e-30 init=start.json"
        start = stanio.dump_stan_json({name: values[name] for name in self.parameters})
        seed = zlib.crc32(start.encode())  # A generated quantity may be random.
        with self._running(method, {"start.json": start, "data.json": data}, seed, _PATH) as run:
            if run.complaint:
                raise self._stopped(run.complaint)
            yield run.folder

    def outputs_at(self, values: Values, data: str) -> Values:
        with self._standing_at(values, data) as folder:
            return self._read([str(folder / "output.csv")])

    def unconstrain(self, values: Values, data: str) -> Values:
        """CmdStan shows its own scale only in a sampler's diagnostics."""
        with self._standing_at(values, data) as folder:
            names, row = _read_lines(folder / "path.csv")
        first = names.split(",").index("energy__") + 1
        count = (row.count(",") + 1 - first) // 3  # The momenta and the gradient follow.
        found: dict[str, list[str]] = {}
        for name, x in list(zip(names.split(","), row.split(","), strict=True))[first:][:count]:
            found.setdefault(name.partition(".")[0], []).append(x)
        return {name: np.array(x, dtype=float) for name, x in found.items()}

    def log_density_unconstrained(self, points: Array, data: str) -> Array:
        """With Jacobians. CmdStan stops at a point that the program rejects, so we go on after."""
        found: list[float] = []
        while len(found) < len(points):
            rest = stanio.dump_stan_json({"params_r": points[len(found) :]})
            files = {"points.json": rest, "data.json": data}
            with self._running("log_prob unconstrained_params=points.json", files, 0) as run:
                if run.complaint and "log_prob calculation" not in run.complaint:
                    raise self._stopped(run.complaint)
                rows = _read_lines(run.folder / "output.csv")[1:]
            found += [float(row.partition(",")[0]) for row in rows]
            found += [-np.inf] * bool(run.complaint)
        return np.array(found)

    def _run_on_draws(self, method: str, draws: Values, data: StanData, seed: int) -> Values:
        """CmdStanPy takes only one point, or files that Stan's own sampler wrote."""
        files = {
            "draws.csv": _as_csv({name: draws[name] for name in self.parameters}),
            "data.json": stanio.dump_stan_json(data),
        }
        with self._running(method, files, seed) as run:
            if run.complaint:
                raise self._stopped(run.complaint)
            return {name: x[0] for name, x in self._read([str(run.folder / "output.csv")]).items()}

    @contextlib.contextmanager
    def _running(
        self, method: str, files: Mapping[str, str], seed: int, output: str = ""
    ) -> Iterator[_Run]:
        with tempfile.TemporaryDirectory(prefix="sbc-dropout-") as name:
            for file, text in files.items():
                Path(name, file).write_text(text)
            rest = f"data file=data.json random seed={seed % 2**31} output sig_figs={_DIGITS}"
            command = [str(self._model.exe_file), *f"{method} {rest} {output}".split()]
            done = subprocess.run(command, cwd=name, capture_output=True, text=True)
            said = done.stdout + done.stderr or "It gave no reason."
            yield _Run(Path(name), said if done.returncode else "")

    def _read(self, files: list[str]) -> Values:
        header, rows = stanio.read_csv(files)
        rows = rows.reshape(len(files), -1, header.count(",") + 1)
        variables = stanio.stan_variables(stanio.parse_header(header), rows)
        whole = {name for name, kind in self.outputs.items() if kind["type"] == "int"}
        return {name: x.astype(int) if name in whole else x for name, x in variables.items()}

    def _stopped(self, console: str) -> InputError:
        causes = re.findall(r"(?m)^.*(?:Exception|Error|Rejecting|failed).*$", console)
        cause = " ".join(list(dict.fromkeys(map(str.strip, causes)))[-3:]) or console[-400:]
        return InputError(f"Stan stopped. {cause.replace('program.stan', self._name)}")


def _read_lines(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def _as_csv(draws: Values) -> str:
    """Stan's, in which the first index runs fastest."""
    names = [
        ".".join([name, *(str(i + 1) for i in reversed(index))])
        for name, x in draws.items()
        for index in np.ndindex(x.shape[:0:-1])
    ]
    rows = np.hstack([x.reshape(len(x), -1, order="F") for x in draws.values()])
    np.savetxt(text := io.StringIO(), rows, "%.17g", ",", header=",".join(names), comments="")
    return text.getvalue()

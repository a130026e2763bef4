"""A Stan program in the real CmdStan: compiled once, then run."""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
import stanio
from filelock import FileLock

from sbc_dropout.core.cache import cache_folder
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array, StanProgram, Values
from sbc_dropout.engine.code import digest

type StanData = Mapping[str, object]

_DIGITS = 17  # CmdStan's usual 8 would round a simplex off its support, and make ties
logging.getLogger("cmdstanpy").disabled = True  # It reports each chain's start and end.


def _compiler() -> dict[str, str]:
    """conda's CmdStan links only with conda's compiler, which an inactive environment hides."""
    own = sorted(Path(cmdstanpy.cmdstan_path()).resolve().parent.glob("*-conda-*-c++"))
    return {"CXX": str(own[0])} if own and "CXX" not in os.environ else {}


@cache
def compile_program(program: StanProgram) -> "Executable":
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


class Executable:
    def __init__(self, model: cmdstanpy.CmdStanModel, name: str) -> None:
        self._model = model
        self._name = name
        info = model.src_info()
        self.inputs: dict[str, Any] = info["inputs"]
        self.parameters: dict[str, Any] = info["parameters"]
        self.outputs = self.parameters | info["transformed parameters"]
        self.outputs |= info["generated quantities"]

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
        method = "log_prob", "constrained_params=draws.csv", "jacobian=0"
        return self._run_on_draws(method, draws, data, 0)["lp__"]

    def generate(self, draws: Values, data: StanData, seed: int) -> Values:
        method = "generate_quantities", "fitted_params=draws.csv"
        return self._run_on_draws(method, draws, data, seed)

    def _run_on_draws(
        self, method: tuple[str, ...], draws: Values, data: StanData, seed: int
    ) -> Values:
        """CmdStanPy takes only one point, or files that Stan's own sampler wrote."""
        with tempfile.TemporaryDirectory(prefix="sbc-dropout-") as name:
            folder = Path(name)
            _write_draws(folder / "draws.csv", {name: draws[name] for name in self.parameters})
            stanio.write_stan_json(str(folder / "data.json"), data)
            rest = f"data file=data.json random seed={seed % 2**31} output sig_figs={_DIGITS}"
            command = [str(self._model.exe_file), *method, *rest.split()]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise self._stopped(done.stdout + done.stderr)
            return {name: x[0] for name, x in self._read([str(folder / "output.csv")]).items()}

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


def _write_draws(path: Path, draws: Values) -> None:
    """As Stan's CSV, in which the first index runs fastest."""
    names = [
        ".".join([name, *(str(i + 1) for i in reversed(index))])
        for name, x in draws.items()
        for index in np.ndindex(x.shape[:0:-1])
    ]
    rows = np.hstack([x.reshape(len(x), -1, order="F") for x in draws.values()])
    np.savetxt(path, rows, "%.17g", ",", header=",".join(names), comments="")

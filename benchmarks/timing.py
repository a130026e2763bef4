"""Whole processes, timed from outside."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    parent_gb: float
    worker_gb: float


def measure(*arguments, allowed=(0,), cwd=None):
    """Run Python, and watch the largest memory of it and of any one child."""
    start, parent, worker = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)], stdout=log, stderr=log, cwd=cwd
        )
        while process.poll() is None:
            try:
                parent = max(parent, process.memory_info().rss)
                worker = max([worker, *(c.memory_info().rss for c in process.children())])
                process.wait(0.2)
            except psutil.Error, subprocess.TimeoutExpired:
                pass
        log.seek(0)
        if process.returncode not in allowed:
            raise RuntimeError(log.read())
    return Usage(time.perf_counter() - start, parent / 1e9, worker / 1e9)


def command(*arguments, allowed=(0,)):
    code = "import sys; from sbc_dropout.cli import main; sys.exit(main())"
    return measure("-c", code, *arguments, allowed=allowed)


def run(settings, *options, cwd=None, out=None):
    """A whole run through the command line: its usage, its summary and its page's megabytes."""
    with tempfile.TemporaryDirectory() as name:
        file, out = Path(name, "experiment.yaml"), out or Path(name, "out")
        file.write_text(json.dumps(settings))
        usage = measure("-m", "sbc_dropout.run", file, "--out", out, *options, cwd=cwd)
        summary = json.loads((out / "summary.json").read_text())
        return usage, summary, (out / "index.html").stat().st_size / 1e6


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)

"""Ending a worker and all that it started, even if we are killed first.

Each worker has a mark in its environment, which its subprocesses inherit. Run as a program, this
file waits for its standard input to close, as it does when the run's process ends in any way, and
then ends the marked processes. It is a process of its own, since a fit may hold the GIL.
"""

import contextlib
import subprocess
import sys

import psutil

MARK = "SBC_DROPOUT_WORKER"


def start_reaper(mark: str) -> subprocess.Popen[bytes]:
    # In a session of its own, so that a signal to our whole group spares it.
    return subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def end_processes(mark: str) -> None:
    ended: set[psutil.Process] = set()
    while found := _find(mark) - ended:  # Again, in case one was just starting another.
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        ended |= found


def _find(mark: str) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == mark:
                # A child may have been given an environment without the mark.
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    sys.stdin.read()
    end_processes(sys.argv[1])

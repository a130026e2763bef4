"""The machine, in one line for reports and benchmarks."""

import platform
import re
from pathlib import Path

import loky
import psutil


def describe_hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor}, {loky.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"

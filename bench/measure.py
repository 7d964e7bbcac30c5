"""What the benchmarks share."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

# BENCH_SCALE=0.1 gives a quick look. The docs' figures are at 1.
SCALE = float(os.environ.get("BENCH_SCALE", 1))


class Run(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: bytes


def scaled(count: int) -> int:
    return int(count * SCALE)


def row(what: str, measured: str, target: str = "", met: bool | None = None) -> None:
    print(
        f"| {what} | {measured} | {target} | {'' if met is None else 'met' if met else 'MISSED'} |",
        flush=True,
    )


def timed(command: Sequence[str]) -> Run:
    """A whole process, from start to exit. It must succeed."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, stdout=output)
        while True:
            try:
                process.wait(0.02)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, peak_megabytes(process.pid))
        seconds = time.perf_counter() - started
        if process.returncode:
            raise RuntimeError(f"{command[0]} ended with status {process.returncode}")
        output.seek(0)
        return Run(seconds, peak, output.read())


def peak_megabytes(pid: int) -> float:
    """The most that the process has had resident; where the system does not keep that, what it has now."""
    if not psutil.LINUX:
        return psutil.Process(pid).memory_info().rss / 1e6
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM")), 0)

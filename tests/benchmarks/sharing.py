"""Measures how the CPU plugin shares two cores, and its speed alone beside an earlier release."""

import argparse
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

SHARED_WORKLOADS = ["dense layer", "matmul 256x256x256", "train 64x16x14, 5x5"]


class Process:
    """A running `workloads` program, on the library in `libraries` if that is given."""

    def __init__(self, program: Path, libraries: Path | None = None) -> None:
        variables = {"LD_LIBRARY_PATH": str(libraries)} if libraries else {}
        child = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **variables},
        )
        assert child.stdin and child.stdout
        self.requests, self.answers = child.stdin, child.stdout
        self.workloads = self.answers.readline().split(";")[:-1]


def rate(processes: list[Process], workload: str, seconds: float, threads: int = 0) -> float:
    """The steps a second of the slowest of the processes, which run at once."""
    time.sleep(0.03)  # Until the last process's idle threads have stopped spinning.
    for process in processes:
        print(threads, seconds, workload, file=process.requests, flush=True)
    return min(float(process.answers.readline()) for process in processes)


def report(name: str, rounds: int, top: Callable[[], float], bottom: Callable[[], float]) -> float:
    """Prints the median ratio of two rates, which are taken in turns."""
    top(), bottom()
    ratios = sorted(top() / bottom() for _ in range(rounds))
    median = statistics.median(ratios)
    print(
        f"| {name} | {median:.2f} | {ratios[rounds // 4]:.2f} to {ratios[-1 - rounds // 4]:.2f} |"
    )
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="the build's `workloads`")
    parser.add_argument("--release", type=Path, required=True, help="a release's lib folder")
    parser.add_argument("--filter", default=".", help="a regex of the workloads to run")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    ours, other = Process(options.program), Process(options.program)
    release = Process(options.program, options.release)

    def measure_sharing(name: str) -> None:
        report(
            f"{name}: time as one of two processes, over time alone",
            options.rounds,
            lambda: rate([ours], name, 0.3),
            lambda: rate([ours, other], name, 0.3),
        )
        report(
            f"{name}: steps of two request threads, over those of one",
            options.rounds,
            lambda: rate([other], name, 0.3, threads=2),
            lambda: rate([ours], name, 0.3, threads=1),
        )

    def measure_alone(name: str) -> float:
        return report(
            f"{name}: time alone, over the release's",
            options.rounds,
            lambda: rate([release], name, 0.08),
            lambda: rate([ours], name, 0.08),
        )

    def measure_constant(name: str) -> None:
        report(
            f"{name}: time over that with plain weights",
            options.rounds,
            lambda: rate([other], name.removesuffix(", constant"), 0.08),
            lambda: rate([ours], name, 0.08),
        )

    print("| Workload | Median | Middle half |\n|---|---|---|")
    chosen = [name for name in ours.workloads if re.search(options.filter, name)]
    for name in chosen:
        if name in SHARED_WORKLOADS:
            measure_sharing(name)
        if name.endswith(", constant"):
            measure_constant(name)
    mean = statistics.geometric_mean(map(measure_alone, chosen))
    print(f"| geometric mean of the times alone | {mean:.2f} | |")


if __name__ == "__main__":
    main()

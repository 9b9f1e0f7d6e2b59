"""Prints each pair of cuda_benchmark's JSON output as a ratio of medians."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path


def main() -> None:
    report = json.loads(Path(sys.argv[1]).read_text())
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    moved: dict[tuple[str, str], float] = {}
    for run in report["benchmarks"]:
        if run["run_type"] == "iteration":
            work, side = run["name"].split("/")[:2]
            times[work, side].append(run["real_time"])
            moved[work, side] = run["bytes"]

    print(report["context"]["device"])
    simulated = report["context"]["simulated"] == "true"
    for work in sorted({work for work, _ in times}):
        ours, raw = (statistics.median(times[work, side]) for side in ("backplane", "raw"))
        if simulated:
            verdict = "ran; a simulated device's times mean nothing"
        elif work.startswith("launch"):
            verdict = f"{ours:8.2f} us, {ours - raw:+.2f} us on a raw launch of {raw:.2f} us"
        elif moved[work, "raw"]:
            rate, copy_rate = moved[work, "backplane"] / ours, moved[work, "raw"] / raw
            verdict = (
                f"{ours:8.1f} us, {rate / copy_rate:.0%} of a copy's {copy_rate / 1e3:.0f} GB/s"
            )
        else:
            verdict = f"{ours:8.1f} us, {raw / ours:.1%} of the direct call's speed"
        print(f"{work:22} {verdict}")


if __name__ == "__main__":
    main()

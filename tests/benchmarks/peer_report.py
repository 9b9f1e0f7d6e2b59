"""Turns the JSON of peer_benchmark into a table of ratios, and into a plot."""

import argparse
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from ratio_plot import plot

# The peer of each group whose figures are speeds, as multiples of the peer's.
PEERS = {
    "call": "libtorch add_out",
    "graph": "libtorch add_out",
    "allocate": "at::empty",
    "crowded": "among 100 blocks",
    "queue": "a plain queue",
    "round trip": "a plain queue",
    "onednn": "oneDNN",
    "bandwidth": "memcpy",
    "ops": "PyTorch",
    "fused": "a hand-fused loop",
    "primitives": "PyTorch",
    "products": "PyTorch",
    "attention": "PyTorch's fused one",
    "8 requests": "one thread",
    "gemv": "CLBlast, on PoCL",
}
# What the figures of each other group are.
UNITS = {
    "heap": "heap allocations a call",
    "memory": "peak reserved bytes over peak live bytes",
    "start": "ms more than a program linked to oneDNN",
}


@dataclass
class Case:
    group: str
    name: str
    figure: float
    detail: str = ""


def read_cases(path: Path) -> tuple[list[Case], list[str]]:
    cases, errors = [], []
    for run in json.loads(path.read_text())["benchmarks"]:
        group, name = run["name"].split("/")[:2]
        if run.get("error_occurred"):
            errors.append(f"{group}/{name}: {run['error_message']}")
        elif "value" in run:
            cases.append(Case(group, name, run["value"]))
        else:
            detail = f"{run['ours'] * 1e6:12.3f} us {run['peer'] * 1e6:12.3f} us"
            extra = run["extra"] * 1e3
            cases.append(Case(group, name, extra if group == "start" else run["speedup"], detail))
    return cases, errors


def print_cases(cases: list[Case]) -> None:
    for group in dict.fromkeys(case.group for case in cases):
        own = [case for case in cases if case.group == group]
        title = f"speed beside {PEERS[group]}" if group in PEERS else UNITS[group]
        print(f"\n{group}: {title}")
        for case in own:
            print(f"  {case.name:38}{case.figure:8.2f}{case.detail}")
        if group in PEERS and len(own) > 1:
            print(f"  geometric mean {statistics.geometric_mean(c.figure for c in own):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    cases, errors = read_cases(args.results)
    print_cases(cases)
    if args.plot:
        rows = {
            f"{group}, beside {peer}": [case.figure for case in cases if case.group == group]
            for group, peer in PEERS.items()
        }
        args.plot.write_text(
            plot(rows, -2, 6, "Speed as a multiple of the peer's. A dot is a case.")
        )
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()

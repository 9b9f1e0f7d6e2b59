"""Turns the JSON of peer_benchmark into a table of ratios, and into a plot."""

import argparse
import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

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


def plot(cases: list[Case]) -> str:
    """A dot for each case, on a scale of powers of two."""

    def across(ratio: float) -> str:
        return f"{250 + (min(max(math.log2(ratio), -2), 6) + 2) * 72:.1f}"

    bottom = 30 * len(PEERS) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{bottom + 40}"'
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    ]
    for power in range(-2, 7):
        x, shade = across(2.0**power), "#444" if power == 0 else "#ddd"
        parts.append(f'<path d="M{x} 5V{bottom}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{2.0**power:g}x</text>')
    for row, (group, peer) in enumerate(PEERS.items()):
        y = 22 + 30 * row
        label = escape(f"{group}, beside {peer}")
        parts.append(f'<text x="235" y="{y + 4}" text-anchor="end">{label}</text>')
        for i, case in enumerate(case for case in cases if case.group == group):
            place = f'cx="{across(case.figure)}" cy="{y + (i * 7 + 7) % 15 - 7}"'
            parts.append(f'<circle {place} r="3.5" fill="#3b75af" opacity="0.6"/>')
    legend = "Speed as a multiple of the peer's. A dot is a case."
    parts.append(f'<text x="540" y="{bottom + 33}" text-anchor="middle">{legend}</text></svg>')
    return "\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    cases, errors = read_cases(args.results)
    print_cases(cases)
    if args.plot:
        args.plot.write_text(plot(cases))
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()

"""Turns the JSON of peer_benchmark into ratios beside their targets, and into a plot."""

import argparse
import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

# For each group: its peer, and the least speed that is wanted of each case, as a multiple of that.
TARGETS = {
    "call": ("libtorch add_out", 5.0),
    "graph": ("libtorch add_out", 15.0),
    "allocate": ("at::empty", 4.0),
    "crowded": ("among 100 blocks", 1 / 1.5),
    "queue": ("a plain queue", 1 / 3),
    "round trip": ("a plain queue", 10.0),
    "onednn": ("oneDNN", 0.95),
    "bandwidth": ("memcpy", 0.85),
    "ops": ("PyTorch", 1 / 1.1),
}
# For each other group: the most that its figure may be.
LIMITS = {"heap": 0.0, "memory": 1.2, "start": 3.0}


@dataclass
class Case:
    group: str
    name: str
    figure: float
    detail: str = ""

    def is_met(self) -> bool:
        if self.group in TARGETS:
            return self.figure >= TARGETS[self.group][1]
        return self.figure <= LIMITS[self.group]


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
        if group in TARGETS:
            print(f"\n{group}: speed beside {TARGETS[group][0]}; target {TARGETS[group][1]:.2f}x")
        else:
            print(f"\n{group}: target {LIMITS[group]:g}{' ms more' * (group == 'start')} at most")
        for case in own:
            mark = "" if case.is_met() else "  MISSED"
            print(f"  {case.name:38}{case.figure:8.2f}{case.detail}{mark}")
        if group in TARGETS and len(own) > 1:
            mean = statistics.geometric_mean(case.figure for case in own)
            print(f"  geometric mean {mean:.2f}x; {sum(map(Case.is_met, own))} of {len(own)} met")


def plot(cases: list[Case]) -> str:
    """A dot for each case and a tick for its group's target, on a scale of powers of two."""

    def across(ratio: float) -> str:
        return f"{250 + (min(max(math.log2(ratio), -2), 6) + 2) * 72:.1f}"

    bottom = 30 * len(TARGETS) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{bottom + 40}"'
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    ]
    for power in range(-2, 7):
        x, shade = across(2.0**power), "#444" if power == 0 else "#ddd"
        parts.append(f'<path d="M{x} 5V{bottom}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{2.0**power:g}x</text>')
    for row, (group, (peer, target)) in enumerate(TARGETS.items()):
        y = 22 + 30 * row
        label = escape(f"{group}, beside {peer}")
        parts.append(f'<text x="235" y="{y + 4}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{across(target)} {y - 12}v24" stroke="#c53a32" stroke-width="2"/>')
        for i, case in enumerate(case for case in cases if case.group == group):
            place = f'cx="{across(case.figure)}" cy="{y + (i * 7 + 7) % 15 - 7}"'
            parts.append(f'<circle {place} r="3.5" fill="#3b75af" opacity="0.6"/>')
    legend = "Speed as a multiple of the peer's. A dot is a case; a red tick is the target."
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

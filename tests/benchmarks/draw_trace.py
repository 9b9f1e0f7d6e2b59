"""Draws the median one of a trace's ranges, and the work inside it, as SVG."""

import argparse
import json
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, LEFT, ROW = 860, 190, 17
COLOURS = {"range": "#777777", "op": "#3b75af", "copy": "#519e3e", "fallback": "#c53a32"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("range", help="the name of a TraceRange")
    args = parser.parse_args()
    events = json.loads(args.trace.read_text())
    ends = {event["id"]: event["ts"] for event in events if event["ph"] == "e"}
    slices = [event for event in events if event["ph"] == "X"]
    slices += [{**one, "dur": ends[one["id"]] - one["ts"]} for one in events if one["ph"] == "b"]
    ranges = sorted((one for one in slices if one["name"] == args.range), key=lambda s: s["dur"])
    if not ranges:
        parser.error(f"the trace has no range named {args.range!r}")
    whole = ranges[len(ranges) // 2]
    inside = [one for one in slices if 0 <= one["ts"] - whole["ts"] < whole["dur"]]
    inside.sort(key=lambda one: (one["ts"], -one["dur"]))
    rows = list(dict.fromkeys(one["name"] for one in inside))

    scale = (WIDTH - LEFT - 80) / whole["dur"]
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{ROW * len(rows) + 8}"')
    print(
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    for row, name in enumerate(rows):
        top = 4 + ROW * row
        own = [one for one in inside if one["name"] == name]
        total = sum(one["dur"] for one in own)
        print(f'<text x="{LEFT - 8}" y="{top + 11}" text-anchor="end">{escape(name)}</text>')
        print(f'<text x="{WIDTH - 6}" y="{top + 11}" text-anchor="end">{total:.0f} us</text>')
        for one in own:
            left = LEFT + (one["ts"] - whole["ts"]) * scale
            print(
                f'<rect x="{left:.1f}" y="{top}" width="{max(one["dur"] * scale, 0.7):.1f}"'
                f' height="{ROW - 4}" fill="{COLOURS.get(one["cat"], "#ef8636")}"/>'
            )
    print("</svg>")


if __name__ == "__main__":
    main()

"""Reads the Markdown tables that models.sh prints, and writes a plot of their speeds in SVG."""

import re
import sys

from ratio_plot import plot


def speeds(tables: str) -> dict[str, list[float]]:
    """The ratio that ends each cell of a column of speeds, under its row's and its peer's names."""
    found: dict[str, list[float]] = {}
    for table in re.findall(r"(?:^\|.*\n)+", tables, re.MULTILINE):
        header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        for column, title in enumerate(header):
            if re.match("Speed|Prompt|Decoding", title):
                kind = "" if title.startswith("Speed") else f" {title.split(',')[0].lower()}"
                for row in rows:
                    ratio = float(row[column].split()[-1].removesuffix("x"))
                    found[f"{row[0]}{kind}, {header[0][0].lower()}{header[0][1:]}"] = [ratio]
    return found


if __name__ == "__main__":
    print(plot(speeds(sys.stdin.read()), -1, 2, "Speed as a multiple of the peer's."), end="")

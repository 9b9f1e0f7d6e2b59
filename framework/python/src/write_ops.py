"""Writes a Python function for each standard op, from its definition. Usage: write_ops.py FILE"""

import sys
import textwrap
from pathlib import Path

from backplane._core.ops import Parameter, StandardOp, standard_ops

HEADING = '''"""The standard ops. The build writes this file from their definitions."""

from collections.abc import Sequence
from typing import overload

from ._core import Stream, Tensor
from ._core.ops import Query, standard_ops
from ._reductions import run_reduction

_ops = standard_ops()
'''
AXIS = ["axis: int | Sequence[int] | None = None", "keepdims: bool = False"]
# backplane.ops has functions of its own for these.
WRAPPED = {"max", "min", "reduce_max", "reduce_min", "sort"}


def is_reduction(op: StandardOp) -> bool:
    return op.parameters[-1].name == "axes"


def heading(name: str, op: StandardOp, stream: str, output: str, result: str) -> str:
    first, *others = op.parameters
    words = [f"stream: {stream}", f"{first.name}: {output}"]
    words += [f"{each.name}: {each.annotation}" for each in others if each.is_positional]
    keywords = [f"{p.name}: {p.annotation} = {p.default!r}" for p in others if not p.is_positional]
    keywords += AXIS if is_reduction(op) else []
    return f"def {name}({', '.join(words + ['*'] * bool(keywords) + keywords)}) -> {result}:"


def remarks(parameter: Parameter) -> list[str]:
    if parameter.choices:
        return [f"{parameter.name}: one of {', '.join(map(repr, parameter.choices))}."]
    if parameter.annotation.startswith("Tensor | float"):
        return [f"{parameter.name}: it broadcasts, and may be a number."]
    if parameter.name == "axes":
        return [
            "axis, or axes: all, by default.",
            "keepdims: a new output keeps them, with size 1.",
        ]
    return []


def function(name: str, op: StandardOp) -> str:
    first = op.parameters[0]
    allocates = op.has_inputs and first.annotation == "Tensor"
    notes = [f"{first.name}: if it is None, a new tensor is returned."] if allocates else []
    notes += [line for each in op.parameters for line in remarks(each)]
    doc = "\n".join([op.doc, "", *notes, ""]) if notes else op.doc
    arguments = ", ".join(["stream", *(each.name for each in op.parameters)])
    call = f"_{name}.run({arguments})"
    if is_reduction(op):
        call = f"run_reduction(_{name}, {arguments}, axis, keepdims)"

    lines = ["", f'_{name} = _ops["{name}"]', ""]
    if allocates:
        lines += ["@overload", heading(name, op, "Stream | Query", "Tensor", "None") + " ..."]
        lines += ["@overload", heading(name, op, "Stream", "None", "Tensor") + " ..."]
        lines.append(heading(name, op, "Stream | Query", "Tensor | None", "Tensor | None"))
    else:
        lines.append(heading(name, op, "Stream | Query", first.annotation, "None"))
    body = f'"""{doc}"""\n{"return " * allocates}{call}\n'
    return "\n".join([*lines, textwrap.indent(body, "    ")])


def main() -> None:
    ops = standard_ops()
    exported = f"__all__ = {sorted(ops.keys() - WRAPPED)}\n"
    parts = [HEADING, exported, *(function(name, op) for name, op in ops.items())]
    Path(sys.argv[1]).write_text("".join(parts))


if __name__ == "__main__":
    main()

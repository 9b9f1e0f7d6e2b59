#!/usr/bin/env python3
"""Writes <backplane/ops.h>, and the table of docs/ops.md, from `backplane ops --json`.

Usage: contract.py BUILD_FOLDER
"""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
HEADER = SOURCE / "framework/include/backplane/ops.h"
MANUAL = SOURCE / "docs/ops.md"
LISTS = ("outputs", "inputs", "scalars", "attributes")
# program.h has these attributes' values.
IN_PROGRAM_H = {"kind": "BP_REDUCE_*", "combine": "BP_COMBINE_*"}

START = """\
/* The standard ops, as a backend gets them in a bp_op. C99. tests/docs/contract.py writes this file
 * from the ops' definitions. `backplane ops --json` has the same, and a host's defaults.
 *
 * For every op:
 * - The constants below are places in the lists of a bp_op, a bp_launch and a host's bp_call.
 *   An optional operand that is left out is null, or past the count. Every scalar is there.
 * - Operands have one dtype, the op's, unless their line says otherwise. The op is offered only in
 *   the dtypes listed, and you may decline any call: the framework then takes another route.
 * - Element [i, j, ...] lies at the operand's address, plus (i * strides[0] + j * strides[1] + ...)
 *   times its size. Strides are arbitrary, an output's too. On an axis of size 1, ignore it.
 *   An operand of rank 0 is one element, and its shape and strides may be null.
 * - "Broadcast" means that the framework has already given the input the shape that the op states,
 *   with a stride of 0 where it repeats. Batch axes come so too.
 * - "In place" means that the input may be the very same view as an output; `aliases` then says so.
 *   No other operand overlaps an output, and no two elements of an output share memory.
 * - An output's old contents are unspecified unless it is "also read". Write each element, and no
 *   byte between elements. The first output is never empty, but an input may be.
 * - An attribute is there only if one of its numbers differs from the value "if absent". One of two
 *   numbers is a height and a width. A host's `axis` or `axes` never arrives.
 * - f16 and bf16 are computed in f32, and rounded to nearest even. Sums may go in any order. A
 *   function such as exp, tanh or erfc may be 5 units in the last place off, which C's are not.
 * - Infinities and NaN propagate. min, max, relu and max pooling give NaN for NaN, and argmax takes
 *   NaN as the largest.
 * - A cast from a float to an integer truncates and saturates, and makes NaN 0. Integers wrap.
 *   Anything but 0 becomes true, which is the byte 1. Casts to f16 and bf16 go through f32.
 * - To "fail the work" is to touch no memory out of range, and to return BP_INVALID_ARGUMENT from
 *   the launch or from the queue's next fence.
 * - The activations are the ops of the same names. gelu is x * erfc(-x / sqrt(2)) / 2, and
 *   gelu_tanh, which is the op's approximate form, is
 *   x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2.
 */
#ifndef BACKPLANE_OPS_H
#define BACKPLANE_OPS_H

#include <backplane/program.h>

/* clang-format off */
"""
END = """
/* clang-format on */

#endif /* BACKPLANE_OPS_H */
"""


def has_named_values(attribute):
    return attribute["values"] and attribute["values"] != ["false", "true"]


def choices(ops):
    named = {a["name"]: a["values"] for op in ops for a in op["attributes"] if has_named_values(a)}
    for name, values in named.items():
        if name not in IN_PROGRAM_H:
            items = [f"  BP_{name.upper()}_{value.upper()} = {i}" for i, value in enumerate(values)]
            yield f"\n/* The attribute `{name}`. */\nenum {{\n" + ",\n".join(items) + "\n};\n"


def attribute_line(attribute):
    name, count = attribute["name"], attribute["count"]
    if count is None:
        return f"Attribute {name}: a list of numbers."
    what = f"{count} numbers" if count > 1 else "0 or 1" if attribute["values"] else "a number"
    if has_named_values(attribute):
        what = "a " + IN_PROGRAM_H.get(name, f"BP_{name.upper()}_*")
    return f"Attribute {name}: {what}; {attribute['if_absent']} if absent."


def remark(parameter):
    if "type" in parameter:
        return f"BP_SCALAR_{parameter['type'].upper()}" if parameter["type"] != "any" else ""
    words = {"optional": "optional", "broadcast": "broadcast", "in_place": "in place"}
    words |= {"read_and_written": "also read", "repeated": "and any number more"}
    dtype = [f"dtype: {parameter['dtype']}"] if parameter["dtype"] != "the op's" else []
    return "; ".join([word for key, word in words.items() if parameter[key]] + dtype)


def section(op):
    prefix = op["name"].upper()
    paragraphs = [f"{op['name']}: {op['doc']}", op["contract"]]
    paragraphs.append(f"Dtypes: {', '.join(op['backend_dtypes'])}.")
    paragraphs += [attribute_line(each) for each in op["attributes"] if each["to_backend"]]
    comment = "\n * ".join(line for text in paragraphs for line in textwrap.wrap(text, 94))
    lines = ["", f"/* {comment} */", f'#define BP_OP_{prefix} "{op["name"]}"']
    for key in LISTS[:3]:
        for place, each in enumerate(op[key]):
            name = f"BP_{prefix}_{key[:-1].upper()}_{each['name'].upper()}"
            lines.append(
                f"#define {name} {place}" + (f" /* {remark(each)} */" if remark(each) else "")
            )
    return "\n".join(lines) + "\n"


def header(ops):
    return "".join([START, *choices(ops), *map(section, ops), END])


def row(op):
    def word(parameter):
        is_optional = parameter.get("optional") or parameter.get("type") == "u64"
        return parameter["name"] + ("..." if parameter.get("repeated") else "?" * is_optional)

    name = f"`{op['name']}`" + (f" (`{op['host_name']}`)" if op["host_name"] != op["name"] else "")
    lists = [", ".join(word(p) for p in op[key] if p.get("from_host", True)) for key in LISTS]
    dtypes = op["dtypes"]
    floats = "floats" if "f64" in dtypes else "floats but f64"
    kinds = "all" if "bool" in dtypes else "all but bool" if "i32" in dtypes else floats
    return f"| {' | '.join([name, *lists, kinds, op['doc']])} |\n"


def manual(ops):
    rows = "".join(map(row, ops))
    table = r"(\| Op \| Outputs .*\n\|---.*\n)(?:\|.*\n)*"
    return re.sub(table, lambda found: found[1] + rows, MANUAL.read_text())


def files(ops):
    """What each file must hold."""
    return {HEADER: header(ops), MANUAL: manual(ops)}


if __name__ == "__main__":
    listing = subprocess.check_output([Path(sys.argv[1]) / "bin/backplane", "ops", "cpu", "--json"])
    for file, text in files(json.loads(listing)["ops"]).items():
        file.write_text(text)

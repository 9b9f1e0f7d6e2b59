/* Programs and the primitives, as a backend gets them. C99. docs/programs.md has the host's side.
 *
 * The primitives are ops like any other, and arrive validated. A dtype that version 1.0 lacked
 * (i16, u16, u32, u64) may be that of any of their operands. "Cast" means as the op `copy` does.
 * An attribute that is left out is 0, or empty.
 *
 * map      outputs: any number, of one shape.  inputs, scalars: any number.
 *          attributes: program, origin.
 *          Runs the program at each element of that shape.
 * reduce   outputs: out.  inputs, scalars: any number.  attributes: program, origin, kind, shape.
 *          Runs the program at each element of `shape`, and folds its one output, an i64, u64, f32
 *          or f64, along the axes on which `out` has size 1. The result is cast to `out`.
 * scan     outputs: out.  inputs: x, which may be the very same view.  attributes: kind.
 *          Folds along the last axis in i64, u64, f32 or f64, and casts each running result.
 * sort     outputs: values?, indices? (i64).  inputs: x.  attributes: descending.
 *          A stable sort along the last axis, of which the outputs take the first elements. NaN is
 *          the largest, and -0 equals 0.
 * scatter  outputs: out.  inputs: indices (i32 or i64), values, of one shape.
 *          attributes: combine, unique, drop, origin.
 *          For each i in turn, casts values[.., i] and combines it into out[.., indices[.., i]].
 *          With `unique`, no index repeats in a row. With `drop`, one out of range is skipped.
 * matmul   With the attribute `mixed`, `out` and `bias` are f32, and `a` and `b` are each f16, bf16
 *          or f32.
 *
 * An index is out of range if it is negative or not below the size. That touches no memory, and
 * gives BP_INVALID_ARGUMENT at the launch or the next fence. The message names the op that the host
 * called: `origin` has its name, one character a number, if it is not the primitive itself.
 */
#ifndef BACKPLANE_PROGRAM_H
#define BACKPLANE_PROGRAM_H

#include <backplane/abi.h>

#define BP_MAX_INSTRUCTIONS 4096
#define BP_MAX_PROGRAM_TENSORS 32 /* outputs and inputs together */
#define BP_MAX_PROGRAM_SCALARS 32

/* The attribute `kind`. A scan takes the first four. The position of an extreme is the first in
 * row-major order among the folded axes, and NaN is both the largest and the smallest. */
enum {
  BP_REDUCE_SUM = 0,
  BP_REDUCE_PROD = 1,
  BP_REDUCE_MIN = 2,
  BP_REDUCE_MAX = 3,
  BP_REDUCE_ARGMIN = 4,
  BP_REDUCE_ARGMAX = 5
};

/* The attribute `combine`. Each step is rounded to the dtype of `out`. */
enum {
  BP_COMBINE_REPLACE = 0,
  BP_COMBINE_ADD = 1,
  BP_COMBINE_MUL = 2,
  BP_COMBINE_MIN = 3,
  BP_COMBINE_MAX = 4
};

/* The attribute `program` is a list of instructions, which run in order. Each is these numbers:
 *
 *     opcode, dtype, number, count, and then `count` arguments
 *
 * `dtype` is that of the result: a bp_dtype's code times 256, plus its bits. An argument is the
 * place in the list of an earlier instruction. `number` is 0 unless the opcode says otherwise.
 *
 * An element's inputs are read before its outputs are written. Arithmetic is rounded at each
 * instruction, and never fused or reordered. Integers wrap. A bool in memory is true unless it is
 * 0. Decline a program with an opcode that you do not know. */
enum {
  /* Any dtype. A value that is only moved keeps its bits. */
  BP_OPCODE_INPUT = 0,    /* this element of input `number`, which has the program's shape */
  BP_OPCODE_SCALAR = 1,   /* the launch's scalar `number`, cast */
  BP_OPCODE_CONSTANT = 2, /* the low bits of `number` */
  BP_OPCODE_LOAD = 3,     /* the element of input `number` at one i64 index for each of its axes */
  BP_OPCODE_LOAD_OR = 4,  /* the same, but out of range it gives one more argument */
  BP_OPCODE_OUTPUT = 5,   /* writes its argument to output `number`; it is no argument itself */
  BP_OPCODE_WHERE = 6,    /* of a bool: the second argument if it is true, else the third */
  BP_OPCODE_CAST = 7,
  BP_OPCODE_BITCAST = 8, /* between dtypes of one size, other than bool */

  /* These give an i64. */
  BP_OPCODE_INDEX = 9,       /* the element's index along axis `number` */
  BP_OPCODE_POSITION = 10,   /* its row-major number */
  BP_OPCODE_SIZE = 11,       /* the size of axis `number` */
  BP_OPCODE_TABLE_SIZE = 12, /* of input `number` / BP_MAX_RANK, along `number` % BP_MAX_RANK */

  /* From here on all arguments have one dtype. These take i32, u32, i64, u64, f32 or f64. */
  BP_OPCODE_EQUAL = 13, /* these four give a bool */
  BP_OPCODE_NOT_EQUAL = 14,
  BP_OPCODE_LESS = 15,
  BP_OPCODE_LESS_EQUAL = 16,
  BP_OPCODE_NEGATIVE = 17,
  BP_OPCODE_ABS = 18,
  BP_OPCODE_ADD = 19,
  BP_OPCODE_SUBTRACT = 20,
  BP_OPCODE_MULTIPLY = 21,
  BP_OPCODE_MINIMUM = 22, /* these two give NaN for NaN */
  BP_OPCODE_MAXIMUM = 23,
  BP_OPCODE_POW = 24, /* an integer other than 1 and -1 to a negative power is 0 */

  /* i32, u32, i64 or u64; the first three also bool. */
  BP_OPCODE_AND = 25,
  BP_OPCODE_OR = 26,
  BP_OPCODE_XOR = 27,
  BP_OPCODE_FLOOR_DIVIDE = 28, /* these two round as Python does, and give 0 for a divisor of 0 */
  BP_OPCODE_REMAINDER = 29,
  BP_OPCODE_SHIFT_LEFT = 30, /* a count that is negative or too large shifts every bit out */
  BP_OPCODE_SHIFT_RIGHT = 31,

  /* f32 or f64, as the functions of C. */
  BP_OPCODE_DIVIDE = 32,
  BP_OPCODE_FMA = 33,
  BP_OPCODE_FMOD = 34,
  BP_OPCODE_COPYSIGN = 35,
  BP_OPCODE_NEXTAFTER = 36,
  BP_OPCODE_HYPOT = 37,
  BP_OPCODE_ATAN2 = 38,
  BP_OPCODE_FLOOR = 39,
  BP_OPCODE_CEIL = 40,
  BP_OPCODE_TRUNC = 41,
  BP_OPCODE_RINT = 42,
  BP_OPCODE_SQRT = 43,
  BP_OPCODE_RSQRT = 44, /* 1 / sqrt(x) */
  BP_OPCODE_EXP = 45,
  BP_OPCODE_EXPM1 = 46,
  BP_OPCODE_LOG = 47,
  BP_OPCODE_LOG1P = 48,
  BP_OPCODE_LOG2 = 49,
  BP_OPCODE_LOG10 = 50,
  BP_OPCODE_SIGMOID = 51, /* 1 / (1 + exp(-x)) */
  BP_OPCODE_SIN = 52,
  BP_OPCODE_COS = 53,
  BP_OPCODE_TAN = 54,
  BP_OPCODE_ASIN = 55,
  BP_OPCODE_ACOS = 56,
  BP_OPCODE_ATAN = 57,
  BP_OPCODE_SINH = 58,
  BP_OPCODE_COSH = 59,
  BP_OPCODE_TANH = 60,
  BP_OPCODE_ASINH = 61,
  BP_OPCODE_ACOSH = 62,
  BP_OPCODE_ATANH = 63,
  BP_OPCODE_ERF = 64,
  BP_OPCODE_ERFC = 65
};

#endif /* BACKPLANE_PROGRAM_H */

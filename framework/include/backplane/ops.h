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

/* The attribute `activation`. */
enum {
  BP_ACTIVATION_NONE = 0,
  BP_ACTIVATION_RELU = 1,
  BP_ACTIVATION_TANH = 2,
  BP_ACTIVATION_SIGMOID = 3,
  BP_ACTIVATION_GELU = 4,
  BP_ACTIVATION_GELU_TANH = 5
};

/* The attribute `causal`. */
enum {
  BP_CAUSAL_NONE = 0,
  BP_CAUSAL_FROM_START = 1,
  BP_CAUSAL_FROM_END = 2
};

/* The attribute `format`. */
enum {
  BP_FORMAT_NONE = 0,
  BP_FORMAT_Q4_0 = 1,
  BP_FORMAT_Q4_1 = 2,
  BP_FORMAT_Q5_0 = 3,
  BP_FORMAT_Q5_1 = 4,
  BP_FORMAT_Q8_0 = 5,
  BP_FORMAT_Q4_K = 6,
  BP_FORMAT_Q5_K = 7,
  BP_FORMAT_Q6_K = 8
};

/* fill: Sets every element.
 * value is an f64 for a floating dtype, and otherwise an i64 that the dtype holds.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool. */
#define BP_OP_FILL "fill"
#define BP_FILL_OUTPUT_OUT 0
#define BP_FILL_SCALAR_VALUE 0

/* copy: Copies with broadcasting, and casts.
 * x has the shape of out, and its dtype may differ.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool. */
#define BP_OP_COPY "copy"
#define BP_COPY_OUTPUT_OUT 0 /* dtype: its own */
#define BP_COPY_INPUT_X 0 /* broadcast; in place */

/* gather_rows: out[i] = x[indices[i]].
 * x is [R, ...], indices [N] and out [N, ...]. A negative index counts from the end. One that is
 * still out of range fails the work.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool. */
#define BP_OP_GATHER_ROWS "gather_rows"
#define BP_GATHER_ROWS_OUTPUT_OUT 0
#define BP_GATHER_ROWS_INPUT_X 0
#define BP_GATHER_ROWS_INPUT_INDICES 1 /* dtype: i32 or i64 */

/* random_uniform: Draws from [low, high).
 * seed is the key of Philox4x32-10, and offset the number of the first block. docs/ops.md says
 * how blocks become numbers.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool. */
#define BP_OP_RANDOM_UNIFORM "random_uniform"
#define BP_RANDOM_UNIFORM_OUTPUT_OUT 0
#define BP_RANDOM_UNIFORM_SCALAR_LOW 0 /* BP_SCALAR_F64 */
#define BP_RANDOM_UNIFORM_SCALAR_HIGH 1 /* BP_SCALAR_F64 */
#define BP_RANDOM_UNIFORM_SCALAR_SEED 2 /* BP_SCALAR_U64 */
#define BP_RANDOM_UNIFORM_SCALAR_OFFSET 3 /* BP_SCALAR_U64 */

/* random_normal: Draws from a normal distribution.
 * seed is the key of Philox4x32-10, and offset the number of the first block. docs/ops.md says
 * how blocks become numbers.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool. */
#define BP_OP_RANDOM_NORMAL "random_normal"
#define BP_RANDOM_NORMAL_OUTPUT_OUT 0
#define BP_RANDOM_NORMAL_SCALAR_MEAN 0 /* BP_SCALAR_F64 */
#define BP_RANDOM_NORMAL_SCALAR_STDDEV 1 /* BP_SCALAR_F64 */
#define BP_RANDOM_NORMAL_SCALAR_SEED 2 /* BP_SCALAR_U64 */
#define BP_RANDOM_NORMAL_SCALAR_OFFSET 3 /* BP_SCALAR_U64 */

/* add: out = a + b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_ADD "add"
#define BP_ADD_OUTPUT_OUT 0
#define BP_ADD_INPUT_A 0 /* broadcast; in place */
#define BP_ADD_INPUT_B 1 /* broadcast; in place */

/* sub: out = a - b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SUB "sub"
#define BP_SUB_OUTPUT_OUT 0
#define BP_SUB_INPUT_A 0 /* broadcast; in place */
#define BP_SUB_INPUT_B 1 /* broadcast; in place */

/* mul: out = a * b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_MUL "mul"
#define BP_MUL_OUTPUT_OUT 0
#define BP_MUL_INPUT_A 0 /* broadcast; in place */
#define BP_MUL_INPUT_B 1 /* broadcast; in place */

/* div: out = a / b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_DIV "div"
#define BP_DIV_OUTPUT_OUT 0
#define BP_DIV_INPUT_A 0 /* broadcast; in place */
#define BP_DIV_INPUT_B 1 /* broadcast; in place */

/* min: The smaller of a and b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_MIN "min"
#define BP_MIN_OUTPUT_OUT 0
#define BP_MIN_INPUT_A 0 /* broadcast; in place */
#define BP_MIN_INPUT_B 1 /* broadcast; in place */

/* max: The larger of a and b.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_MAX "max"
#define BP_MAX_OUTPUT_OUT 0
#define BP_MAX_INPUT_A 0 /* broadcast; in place */
#define BP_MAX_INPUT_B 1 /* broadcast; in place */

/* axpby: out = alpha * x + beta * y.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_AXPBY "axpby"
#define BP_AXPBY_OUTPUT_OUT 0
#define BP_AXPBY_INPUT_X 0 /* broadcast; in place */
#define BP_AXPBY_INPUT_Y 1 /* broadcast; in place */
#define BP_AXPBY_SCALAR_ALPHA 0 /* BP_SCALAR_F64 */
#define BP_AXPBY_SCALAR_BETA 1 /* BP_SCALAR_F64 */

/* relu_backward: dx = 0 where y <= 0, else dy.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_RELU_BACKWARD "relu_backward"
#define BP_RELU_BACKWARD_OUTPUT_DX 0
#define BP_RELU_BACKWARD_INPUT_DY 0 /* broadcast; in place */
#define BP_RELU_BACKWARD_INPUT_Y 1 /* broadcast; in place */

/* neg: out = -x.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_NEG "neg"
#define BP_NEG_OUTPUT_OUT 0
#define BP_NEG_INPUT_X 0 /* broadcast; in place */

/* abs: The magnitude of x.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_ABS "abs"
#define BP_ABS_OUTPUT_OUT 0
#define BP_ABS_INPUT_X 0 /* broadcast; in place */

/* exp: out = exp(x).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_EXP "exp"
#define BP_EXP_OUTPUT_OUT 0
#define BP_EXP_INPUT_X 0 /* broadcast; in place */

/* log: out = log(x).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_LOG "log"
#define BP_LOG_OUTPUT_OUT 0
#define BP_LOG_INPUT_X 0 /* broadcast; in place */

/* sqrt: out = sqrt(x).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SQRT "sqrt"
#define BP_SQRT_OUTPUT_OUT 0
#define BP_SQRT_INPUT_X 0 /* broadcast; in place */

/* tanh: out = tanh(x).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_TANH "tanh"
#define BP_TANH_OUTPUT_OUT 0
#define BP_TANH_INPUT_X 0 /* broadcast; in place */

/* sigmoid: out = 1 / (1 + exp(-x)).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SIGMOID "sigmoid"
#define BP_SIGMOID_OUTPUT_OUT 0
#define BP_SIGMOID_INPUT_X 0 /* broadcast; in place */

/* relu: out = max(x, 0).
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_RELU "relu"
#define BP_RELU_OUTPUT_OUT 0
#define BP_RELU_INPUT_X 0 /* broadcast; in place */

/* gelu: The Gaussian error linear unit, with erf, or if approximate with tanh.
 * Each input has the shape of the output. No value is special: 0 * NaN is NaN.
 * Dtypes: f16, bf16, f32, f64.
 * Attribute approximate: 0 or 1; 0 if absent. */
#define BP_OP_GELU "gelu"
#define BP_GELU_OUTPUT_OUT 0
#define BP_GELU_INPUT_X 0 /* broadcast; in place */

/* sum: Sums over the axes, or all. out drops them, or keeps them with size 1.
 * out has the rank of x. The axes to fold are those on which their sizes differ, and there out
 * has size 1. Only for sum and mean may such an axis of x be empty.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SUM "sum"
#define BP_SUM_OUTPUT_OUT 0
#define BP_SUM_INPUT_X 0

/* mean: The mean over the axes.
 * out has the rank of x. The axes to fold are those on which their sizes differ, and there out
 * has size 1. Only for sum and mean may such an axis of x be empty.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_MEAN "mean"
#define BP_MEAN_OUTPUT_OUT 0
#define BP_MEAN_INPUT_X 0

/* reduce_max: The largest element along the axes.
 * out has the rank of x. The axes to fold are those on which their sizes differ, and there out
 * has size 1. Only for sum and mean may such an axis of x be empty.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_REDUCE_MAX "reduce_max"
#define BP_REDUCE_MAX_OUTPUT_OUT 0
#define BP_REDUCE_MAX_INPUT_X 0

/* reduce_min: The smallest element along the axes.
 * out has the rank of x. The axes to fold are those on which their sizes differ, and there out
 * has size 1. Only for sum and mean may such an axis of x be empty.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_REDUCE_MIN "reduce_min"
#define BP_REDUCE_MIN_OUTPUT_OUT 0
#define BP_REDUCE_MIN_INPUT_X 0

/* argmax: The row-major position of the first maximum along the axes, as i64.
 * out has the rank of x. The axes to fold are those on which their sizes differ, and there out
 * has size 1. Only for sum and mean may such an axis of x be empty.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_ARGMAX "argmax"
#define BP_ARGMAX_OUTPUT_OUT 0 /* dtype: i64 */
#define BP_ARGMAX_INPUT_X 0

/* matmul: out = activation(alpha * a @ b + beta * out + bias). Batch axes broadcast.
 * a is [..., M, K], b [..., K, N], and out and bias [..., M, N]. All have one rank, at least 2,
 * and the same batch sizes. Any stride of an input may be 0. With beta 0 the term beta * out is
 * 0, even if out is NaN; with alpha 0 so is alpha * a @ b. K may be 0, which also makes that
 * term 0, or if you like NaN for an alpha that is not finite. Dtypes differ only if mixed is 1:
 * out and bias are then f32, and a and b each f16, bf16 or f32.
 * Dtypes: f16, bf16, f32, f64.
 * Attribute activation: a BP_ACTIVATION_*; 0 if absent.
 * Attribute mixed: 0 or 1; 0 if absent. */
#define BP_OP_MATMUL "matmul"
#define BP_MATMUL_OUTPUT_OUT 0 /* also read */
#define BP_MATMUL_INPUT_A 0 /* dtype: the op's, or f16 or bf16 where the contract says so */
#define BP_MATMUL_INPUT_B 1 /* dtype: the op's, or f16 or bf16 where the contract says so */
#define BP_MATMUL_INPUT_BIAS 2 /* optional; broadcast */
#define BP_MATMUL_SCALAR_ALPHA 0 /* BP_SCALAR_F64 */
#define BP_MATMUL_SCALAR_BETA 1 /* BP_SCALAR_F64 */

/* conv2d: Cross-correlates x with the weights w, [K, C / groups, R, S].
 * The forward op's x is [N, C, H, W], w [K, C / groups, R, S], bias [K] and out [N, K, P, Q],
 * and each gradient has the shape of what it is the gradient of. out[n, k, p, q] sums w[k, c, r,
 * s] * x[n, g + c, p * stride - padding + r * dilation, and so for q], where g is the first
 * channel of k's group, and x is 0 outside the image. The bias is added before the activation.
 * Only N may be 0.
 * Dtypes: f16, bf16, f32.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent.
 * Attribute dilation: 2 numbers; 1 if absent.
 * Attribute groups: a number; 1 if absent.
 * Attribute activation: a BP_ACTIVATION_*; 0 if absent. */
#define BP_OP_CONV2D "conv2d"
#define BP_CONV2D_OUTPUT_OUT 0
#define BP_CONV2D_INPUT_X 0
#define BP_CONV2D_INPUT_W 1
#define BP_CONV2D_INPUT_BIAS 2 /* optional */

/* conv2d_backward_input: The gradient of conv2d's x, from dy before any activation.
 * The forward op's x is [N, C, H, W], w [K, C / groups, R, S], bias [K] and out [N, K, P, Q],
 * and each gradient has the shape of what it is the gradient of. out[n, k, p, q] sums w[k, c, r,
 * s] * x[n, g + c, p * stride - padding + r * dilation, and so for q], where g is the first
 * channel of k's group, and x is 0 outside the image. The bias is added before the activation.
 * Only N may be 0.
 * Dtypes: f16, bf16, f32.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent.
 * Attribute dilation: 2 numbers; 1 if absent.
 * Attribute groups: a number; 1 if absent. */
#define BP_OP_CONV2D_BACKWARD_INPUT "conv2d_backward_input"
#define BP_CONV2D_BACKWARD_INPUT_OUTPUT_DX 0
#define BP_CONV2D_BACKWARD_INPUT_INPUT_DY 0
#define BP_CONV2D_BACKWARD_INPUT_INPUT_W 1

/* conv2d_backward_weight: The gradients of conv2d's w and bias.
 * The forward op's x is [N, C, H, W], w [K, C / groups, R, S], bias [K] and out [N, K, P, Q],
 * and each gradient has the shape of what it is the gradient of. out[n, k, p, q] sums w[k, c, r,
 * s] * x[n, g + c, p * stride - padding + r * dilation, and so for q], where g is the first
 * channel of k's group, and x is 0 outside the image. The bias is added before the activation.
 * Only N may be 0.
 * Dtypes: f16, bf16, f32.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent.
 * Attribute dilation: 2 numbers; 1 if absent.
 * Attribute groups: a number; 1 if absent. */
#define BP_OP_CONV2D_BACKWARD_WEIGHT "conv2d_backward_weight"
#define BP_CONV2D_BACKWARD_WEIGHT_OUTPUT_DW 0
#define BP_CONV2D_BACKWARD_WEIGHT_OUTPUT_DBIAS 1 /* optional */
#define BP_CONV2D_BACKWARD_WEIGHT_INPUT_DY 0
#define BP_CONV2D_BACKWARD_WEIGHT_INPUT_X 1

/* max_pool2d: Each window's largest element. The stride is the window, unless it is given.
 * The forward op's x is [N, C, H, W] and out [N, C, P, Q], and each gradient has the shape of
 * what it is the gradient of. Window p starts at row p * stride - padding, and so for q. The
 * padding is at most half a window, and is never a maximum.
 * Dtypes: f16, bf16, f32.
 * Attribute window: 2 numbers; 1 if absent.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent. */
#define BP_OP_MAX_POOL2D "max_pool2d"
#define BP_MAX_POOL2D_OUTPUT_OUT 0
#define BP_MAX_POOL2D_INPUT_X 0

/* max_pool2d_backward: Gives each window's gradient to its first maximum, or its last NaN.
 * The forward op's x is [N, C, H, W] and out [N, C, P, Q], and each gradient has the shape of
 * what it is the gradient of. Window p starts at row p * stride - padding, and so for q. The
 * padding is at most half a window, and is never a maximum.
 * Dtypes: f16, bf16, f32.
 * Attribute window: 2 numbers; 1 if absent.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent. */
#define BP_OP_MAX_POOL2D_BACKWARD "max_pool2d_backward"
#define BP_MAX_POOL2D_BACKWARD_OUTPUT_DX 0
#define BP_MAX_POOL2D_BACKWARD_INPUT_DY 0
#define BP_MAX_POOL2D_BACKWARD_INPUT_X 1

/* avg_pool2d: Each window's mean. Padding counts as zeros.
 * The forward op's x is [N, C, H, W] and out [N, C, P, Q], and each gradient has the shape of
 * what it is the gradient of. Window p starts at row p * stride - padding, and so for q. The
 * padding is at most half a window, and is never a maximum.
 * Dtypes: f16, bf16, f32.
 * Attribute window: 2 numbers; 1 if absent.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent. */
#define BP_OP_AVG_POOL2D "avg_pool2d"
#define BP_AVG_POOL2D_OUTPUT_OUT 0
#define BP_AVG_POOL2D_INPUT_X 0

/* avg_pool2d_backward: The gradient of avg_pool2d's x.
 * The forward op's x is [N, C, H, W] and out [N, C, P, Q], and each gradient has the shape of
 * what it is the gradient of. Window p starts at row p * stride - padding, and so for q. The
 * padding is at most half a window, and is never a maximum.
 * Dtypes: f16, bf16, f32.
 * Attribute window: 2 numbers; 1 if absent.
 * Attribute stride: 2 numbers; 1 if absent.
 * Attribute padding: 2 numbers; 0 if absent. */
#define BP_OP_AVG_POOL2D_BACKWARD "avg_pool2d_backward"
#define BP_AVG_POOL2D_BACKWARD_OUTPUT_DX 0
#define BP_AVG_POOL2D_BACKWARD_INPUT_DY 0

/* softmax: exp(x), scaled to a sum of 1 along the axis.
 * out and x have one shape, and the axis is the last.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SOFTMAX "softmax"
#define BP_SOFTMAX_OUTPUT_OUT 0
#define BP_SOFTMAX_INPUT_X 0 /* in place */

/* log_softmax: The logarithm of softmax.
 * out and x have one shape, and the axis is the last.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_LOG_SOFTMAX "log_softmax"
#define BP_LOG_SOFTMAX_OUTPUT_OUT 0
#define BP_LOG_SOFTMAX_INPUT_X 0 /* in place */

/* layer_norm: Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts.
 * out and x are [..., N], and weight and bias [N]. out = (x - mean) / sqrt(variance + epsilon) *
 * weight + bias, where the variance is a mean over N.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_LAYER_NORM "layer_norm"
#define BP_LAYER_NORM_OUTPUT_OUT 0
#define BP_LAYER_NORM_INPUT_X 0 /* in place */
#define BP_LAYER_NORM_INPUT_WEIGHT 1 /* optional */
#define BP_LAYER_NORM_INPUT_BIAS 2 /* optional */
#define BP_LAYER_NORM_SCALAR_EPSILON 0 /* BP_SCALAR_F64 */

/* rms_norm: out = x / sqrt(mean(x * x) + epsilon) * weight, along the last axis.
 * out and x are [..., N], and weight [N].
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_RMS_NORM "rms_norm"
#define BP_RMS_NORM_OUTPUT_OUT 0
#define BP_RMS_NORM_INPUT_X 0 /* in place */
#define BP_RMS_NORM_INPUT_WEIGHT 1 /* optional */
#define BP_RMS_NORM_SCALAR_EPSILON 0 /* BP_SCALAR_F64 */

/* softmax_cross_entropy: Writes each row's loss, and the gradient, which by default is that of
 * their mean.
 * logits and dlogits are [N, C], and labels and loss [N]. loss = -log_softmax(logits)[label],
 * and dlogits = (softmax(logits) - 1 at the label) * gradient_scale. A label that is negative or
 * not below C fails the work.
 * Dtypes: f16, bf16, f32, f64. */
#define BP_OP_SOFTMAX_CROSS_ENTROPY "softmax_cross_entropy"
#define BP_SOFTMAX_CROSS_ENTROPY_OUTPUT_LOSS 0
#define BP_SOFTMAX_CROSS_ENTROPY_OUTPUT_DLOGITS 1 /* optional */
#define BP_SOFTMAX_CROSS_ENTROPY_INPUT_LOGITS 0 /* in place */
#define BP_SOFTMAX_CROSS_ENTROPY_INPUT_LABELS 1 /* dtype: i32 or i64 */
#define BP_SOFTMAX_CROSS_ENTROPY_SCALAR_GRADIENT_SCALE 0 /* BP_SCALAR_F64 */

/* attention: out = softmax(scale * query @ key.T + mask) @ value. Heads may share a key.
 * query is [..., Q, D], key [..., K, D], value [..., K, E], mask [..., Q, K] and out [..., Q,
 * E], with the same batch sizes. The last two of those are the groups and the heads of a group,
 * along which key and value repeat. A mask of floats is added to the scores, and one of bool
 * hides a key with false. from_start lets query i see keys 0 to i, and from_end 0 to i + K - Q.
 * A query that sees no key gives zeros. Beside an f32 query, key and value may each be f16 or
 * bf16.
 * Dtypes: f16, bf16, f32, f64.
 * Attribute causal: a BP_CAUSAL_*; 0 if absent. */
#define BP_OP_ATTENTION "attention"
#define BP_ATTENTION_OUTPUT_OUT 0
#define BP_ATTENTION_INPUT_QUERY 0
#define BP_ATTENTION_INPUT_KEY 1 /* dtype: the op's, or f16 or bf16 where the contract says so */
#define BP_ATTENTION_INPUT_VALUE 2 /* dtype: the op's, or f16 or bf16 where the contract says so */
#define BP_ATTENTION_INPUT_MASK 3 /* optional; broadcast; dtype: its own */
#define BP_ATTENTION_SCALAR_SCALE 0 /* BP_SCALAR_F64 */

/* quantized_matmul: out = x @ weights.T, for rows of quantised blocks. Experts pick each row's
 * matrix.
 * x is [..., K], out [..., N] and experts [...]. weights is [N, B], or with experts [E, N, B]:
 * each row is B bytes of u8 in the blocks of docs/language-models.md, or for the format none K
 * floats. An expert that is negative or not below E fails the work. With may_round, x may be
 * rounded to 8 bits in runs of 32.
 * Dtypes: f16, bf16, f32.
 * Attribute format: a BP_FORMAT_*; 0 if absent.
 * Attribute may_round: 0 or 1; 0 if absent. */
#define BP_OP_QUANTIZED_MATMUL "quantized_matmul"
#define BP_QUANTIZED_MATMUL_OUTPUT_OUT 0
#define BP_QUANTIZED_MATMUL_INPUT_X 0
#define BP_QUANTIZED_MATMUL_INPUT_WEIGHTS 1 /* dtype: its own */
#define BP_QUANTIZED_MATMUL_INPUT_EXPERTS 2 /* optional; broadcast; dtype: i32 or i64 */

/* dequantize: Writes the numbers that each row of quantised blocks stands for.
 * out is [..., K], and blocks [..., B], with rows as in quantized_matmul's weights.
 * Dtypes: f16, bf16, f32.
 * Attribute format: a BP_FORMAT_*; 0 if absent. */
#define BP_OP_DEQUANTIZE "dequantize"
#define BP_DEQUANTIZE_OUTPUT_OUT 0
#define BP_DEQUANTIZE_INPUT_BLOCKS 0 /* dtype: its own */

/* quantize: Rounds each row to blocks of q8_0 or q4_0.
 * x is [..., K], and blocks [..., B] of u8. It rounds as ggml does.
 * Dtypes: f16, bf16, f32.
 * Attribute format: a BP_FORMAT_*; 0 if absent. */
#define BP_OP_QUANTIZE "quantize"
#define BP_QUANTIZE_OUTPUT_BLOCKS 0 /* dtype: its own */
#define BP_QUANTIZE_INPUT_X 0

/* map: Runs a program at each element.
 * <backplane/program.h> says what a backend gets.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64.
 * Attribute program: a list of numbers.
 * Attribute origin: a list of numbers. */
#define BP_OP_MAP "map"
#define BP_MAP_OUTPUT_OUTPUT 0 /* and any number more; dtype: its own */
#define BP_MAP_INPUT_INPUT 0 /* broadcast; in place; and any number more; dtype: its own */
#define BP_MAP_SCALAR_NUMBER 0

/* reduce: The sum, prod, min, max, argmin or argmax of a program's result over the axes.
 * <backplane/program.h> says what a backend gets.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64.
 * Attribute program: a list of numbers.
 * Attribute origin: a list of numbers.
 * Attribute kind: a BP_REDUCE_*; 0 if absent.
 * Attribute shape: a list of numbers. */
#define BP_OP_REDUCE "reduce"
#define BP_REDUCE_OUTPUT_OUT 0 /* dtype: its own */
#define BP_REDUCE_INPUT_INPUT 0 /* broadcast; and any number more; dtype: its own */
#define BP_REDUCE_SCALAR_NUMBER 0

/* scan: The running sum, prod, min or max along the axis.
 * <backplane/program.h> says what a backend gets.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64.
 * Attribute kind: a BP_REDUCE_*; 0 if absent. */
#define BP_OP_SCAN "scan"
#define BP_SCAN_OUTPUT_OUT 0 /* dtype: its own */
#define BP_SCAN_INPUT_X 0 /* in place */

/* sort: A stable sort along the axis. Shorter outputs get the first elements.
 * <backplane/program.h> says what a backend gets.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64.
 * Attribute descending: 0 or 1; 0 if absent. */
#define BP_OP_SORT "sort"
#define BP_SORT_OUTPUT_VALUES 0 /* optional */
#define BP_SORT_OUTPUT_INDICES 1 /* optional; dtype: i64 */
#define BP_SORT_INPUT_X 0

/* scatter: Writes or combines each of the values into out, at its index along the axis.
 * <backplane/program.h> says what a backend gets.
 * Dtypes: f16, bf16, f32, f64, i8, u8, i32, i64, bool, i16, u16, u32, u64.
 * Attribute combine: a BP_COMBINE_*; 0 if absent.
 * Attribute unique: 0 or 1; 0 if absent.
 * Attribute drop: 0 or 1; 0 if absent.
 * Attribute origin: a list of numbers. */
#define BP_OP_SCATTER "scatter"
#define BP_SCATTER_OUTPUT_OUT 0 /* also read */
#define BP_SCATTER_INPUT_INDICES 0 /* broadcast; dtype: i32 or i64 */
#define BP_SCATTER_INPUT_VALUES 1 /* broadcast; dtype: its own */

/* clang-format on */

#endif /* BACKPLANE_OPS_H */

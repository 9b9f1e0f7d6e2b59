// Softmax, layer norm, cross-entropy and long dot products. A work-item reads and writes only its
// own elements of a row, so the output may be the input.

typedef struct {
  Walk walk;  // The output, then the input.
  long length, out_stride, x_stride;
  long lanes;  // The work-items that share a row: a power of two, up to a group.
} Rows;

// One work-item's share of a row. Past the last row it is empty, but still joins the exchanges.
typedef struct {
  long index, first, end;
  Offsets at;
} Share;

#define FOR_SHARE(i) for (long i = share.first; i < share.end; i += rows.lanes)
#define X(i) START(float, x)[share.at.second + i * rows.x_stride]
#define OUT(i) START(float, out)[share.at.first + i * rows.out_stride]

Share share_of(const Rows* rows) {
  Share share;
  share.index = get_global_id(0) / rows->lanes;
  share.first = get_global_id(0) % rows->lanes;
  share.end = share.index < rows->walk.count ? rows->length : 0;
  share.at = offsets_at(&rows->walk, share.index);
  return share;
}

// Shows each work-item's value to those of its row, and returns the first of that row's values.
local const float* exchange(local float* values, float own, long lanes) {
  barrier(CLK_LOCAL_MEM_FENCE);
  values[get_local_id(0)] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  return values + (get_local_id(0) & ~(lanes - 1));
}

float row_sum(local float* values, float own, long lanes) {
  local const float* row = exchange(values, own, lanes);
  Sum sum = {0, 0};
  for (int i = 0; i < lanes; ++i) add_to(&sum, row[i]);
  return sum.value;
}

// It passes over NaN, which the sum that follows does not.
float row_largest(local float* values, float own, long lanes) {
  local const float* row = exchange(values, own, lanes);
  float top = -INFINITY;
  for (int i = 0; i < lanes; ++i) top = fmax(top, row[i]);
  return top;
}

// The sum of exp(x - top) along a row, less the 1 of the largest. Beside that 1 the others may not
// show, and a confident row's logarithm and gradient are about as small as they are.
float other_exponentials(local float* values, Rows rows, Share share, OPERAND(x), float top) {
  Sum ones = {0, 0};
  Sum rest = {0, 0};
  FOR_SHARE(i) {
    if (X(i) - top == 0) {
      add_to(&ones, 1);
    } else {
      add_to(&rest, exp(X(i) - top));
    }
  }
  const float other_ones = row_sum(values, ones.value, rows.lanes) - 1;
  return other_ones + row_sum(values, rest.value, rows.lanes);
}

kernel void softmax(Rows rows, OPERAND(out), OPERAND(x), int is_log) {
  local float values[LARGEST_GROUP];
  const Share share = share_of(&rows);
  float top = -INFINITY;
  FOR_SHARE(i) top = fmax(top, X(i));
  top = row_largest(values, top, rows.lanes);
  const float others = other_exponentials(values, rows, share, x_buffer, x_offset, top);
  const float log_sum = log1p(others);
  FOR_SHARE(i) OUT(i) = is_log ? X(i) - top - log_sum : exp(X(i) - top) / (1 + others);
}

kernel void cross_entropy(Rows rows, OPERAND(out), OPERAND(x), int has_gradient, float scale,
                          OPERAND(loss), long loss_stride, OPERAND(labels), long label_stride,
                          int label_dtype, global Fault* fault) {
  local float values[LARGEST_GROUP];
  const Share share = share_of(&rows);
  float top = -INFINITY;
  FOR_SHARE(i) top = fmax(top, X(i));
  top = row_largest(values, top, rows.lanes);
  const float others = other_exponentials(values, rows, share, x_buffer, x_offset, top);

  if (share.index >= rows.walk.count) return;
  const long label = index_at(START(uchar, labels), label_dtype, share.index * label_stride);
  if (label < 0 || label >= rows.length) {
    report(&fault->label, label, rows.length);
    return;
  }
  if (label % rows.lanes == share.first)
    START(float, loss)[share.index * loss_stride] = log1p(others) - (X(label) - top);
  if (!has_gradient) return;
  FOR_SHARE(i) {
    const float chance = exp(X(i) - top) / (1 + others);
    OUT(i) = scale * (i != label ? chance : X(i) == top ? -others / (1 + others) : chance - 1);
  }
}

// The deviations from a rough mean give its error and the variance, with no cancellation. A row
// whose squares would overflow or underflow is scaled by a power of two. A negative stride marks a
// vector that is left out.
kernel void layer_norm(Rows rows, OPERAND(out), OPERAND(x), OPERAND(weight), long weight_stride,
                       OPERAND(bias), long bias_stride, float epsilon) {
  local float values[LARGEST_GROUP];
  const Share share = share_of(&rows);
  const float least = 0x1p-100f;
  float top = 0;
  FOR_SHARE(i) top = fmax(top, fabs(X(i)));
  top = row_largest(values, top, rows.lanes);
  const float factor = top > 0x1p40f ? 0x1p-80f : top < 0x1p-40f && epsilon < least ? 0x1p80f : 1;
  Sum sum = {0, 0};
  FOR_SHARE(i) add_to(&sum, X(i) * factor);
  const float rough = row_sum(values, sum.value, rows.lanes) / rows.length;
  Sum deviations = {0, 0};
  Sum squares = {0, 0};
  FOR_SHARE(i) {
    const float deviation = X(i) * factor - rough;
    add_to(&deviations, deviation);
    add_to(&squares, deviation * deviation);
  }
  const float error = row_sum(values, deviations.value, rows.lanes) / rows.length;
  const float variance = row_sum(values, squares.value, rows.lanes) / rows.length - error * error;
  const float scaled_epsilon = factor < 1 && epsilon > 0 ? least : epsilon * factor * factor;
  const float scale = 1 / sqrt((variance < 0 ? 0 : variance) + scaled_epsilon);
  FOR_SHARE(i) {
    float y = (X(i) * factor - rough - error) * scale;
    if (weight_stride >= 0) y *= START(float, weight)[i * weight_stride];
    if (bias_stride >= 0) y += START(float, bias)[i * bias_stride];
    OUT(i) = y;
  }
}

// A matrix product with few elements, each a long sum that a group shares. `walk` is over the
// output, a and b.
kernel void dot_products(Walk walk, long length, OPERAND(out), OPERAND(a), long a_stride,
                         OPERAND(b), long b_stride, float alpha, float beta) {
  local float values[LARGEST_GROUP];
  const long lanes = get_local_size(0);
  const Offsets at = offsets_at(&walk, get_group_id(0));
  Sum sum = {0, 0};
  for (long i = get_local_id(0); i < length; i += lanes) {
    add_to(&sum,
           START(float, a)[at.second + i * a_stride] * START(float, b)[at.third + i * b_stride]);
  }
  const float product = alpha * row_sum(values, sum.value, lanes);
  global float* result = START(float, out) + at.first;
  if (get_local_id(0) == 0) *result = beta == 0 ? product : product + beta * *result;
}

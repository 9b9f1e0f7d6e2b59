// Softmax, layer norm and cross-entropy. A work-item reads and writes only its own elements of a
// row, so the output may be the input.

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
  float sum = 0;
  for (int i = 0; i < lanes; ++i) sum += row[i];
  return sum;
}

// It passes over NaN, which the sum that follows does not.
float row_largest(local float* values, float own, long lanes) {
  local const float* row = exchange(values, own, lanes);
  float top = -INFINITY;
  for (int i = 0; i < lanes; ++i) top = fmax(top, row[i]);
  return top;
}

KERNEL softmax(Rows rows, OPERAND(out), OPERAND(x), int is_log) {
  local float values[GROUP_SIZE];
  const Share share = share_of(&rows);
  float top = -INFINITY;
  FOR_SHARE(i) top = fmax(top, X(i));
  top = row_largest(values, top, rows.lanes);
  float sum = 0;
  FOR_SHARE(i) sum += exp(X(i) - top);
  sum = row_sum(values, sum, rows.lanes);
  const float log_sum = log(sum);
  FOR_SHARE(i) OUT(i) = is_log ? X(i) - top - log_sum : exp(X(i) - top) / sum;
}

KERNEL cross_entropy(Rows rows, OPERAND(out), OPERAND(x), int has_gradient, float scale,
                     OPERAND(loss), long loss_stride, OPERAND(labels), long label_stride,
                     int label_dtype, global Fault* fault) {
  local float values[GROUP_SIZE];
  const Share share = share_of(&rows);
  float top = -INFINITY;
  FOR_SHARE(i) top = fmax(top, X(i));
  top = row_largest(values, top, rows.lanes);
  float sum = 0;
  FOR_SHARE(i) sum += exp(X(i) - top);
  sum = row_sum(values, sum, rows.lanes);

  if (share.index >= rows.walk.count) return;
  const long label = index_at(START(uchar, labels), label_dtype, share.index * label_stride);
  if (label < 0 || label >= rows.length) {
    report(&fault->label, label, rows.length);
    return;
  }
  if (label % rows.lanes == share.first)
    START(float, loss)[share.index * loss_stride] = log(sum) - (X(label) - top);
  if (has_gradient) FOR_SHARE(i) OUT(i) = (exp(X(i) - top) / sum - (i == label)) * scale;
}

// The deviations from a rough mean give its error and the variance, with no cancellation. A
// negative stride marks a vector that is left out.
KERNEL layer_norm(Rows rows, OPERAND(out), OPERAND(x), OPERAND(weight), long weight_stride,
                  OPERAND(bias), long bias_stride, float epsilon) {
  local float values[GROUP_SIZE];
  const Share share = share_of(&rows);
  float rough = 0;
  FOR_SHARE(i) rough += X(i);
  rough = row_sum(values, rough, rows.lanes) / rows.length;
  float error = 0;
  float squares = 0;
  FOR_SHARE(i) {
    error += X(i) - rough;
    squares += (X(i) - rough) * (X(i) - rough);
  }
  error = row_sum(values, error, rows.lanes) / rows.length;
  const float variance = row_sum(values, squares, rows.lanes) / rows.length - error * error;
  const float scale = 1 / sqrt((variance < 0 ? 0 : variance) + epsilon);
  FOR_SHARE(i) {
    float y = (X(i) - rough - error) * scale;
    if (weight_stride >= 0) y *= START(float, weight)[i * weight_stride];
    if (bias_stride >= 0) y += START(float, bias)[i * bias_stride];
    OUT(i) = y;
  }
}

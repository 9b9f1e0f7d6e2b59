// Reductions. They use no atomics, so a result is the same every time.

// As `kind_of` in reduction.cpp numbers them.
enum { SUM, MEAN, LARGEST, SMALLEST, ARGMAX };

// A result over some of an output's elements. A minimum is kept as the maximum of the negatives.
typedef struct {
  long position;
  float value;
} Partial;

Partial combine(int kind, Partial a, Partial b) {
  if (kind <= MEAN) {
    a.value += b.value;
    return a;
  }
  const bool ties = a.value == b.value || (isnan(a.value) && isnan(b.value));
  return (ties ? a.position < b.position : isnan(a.value) || a.value > b.value) ? a : b;
}

// `parts` work-items share each output, and write partials unless there is one. They read the
// input, or with `parts_in` that many partials for each output. `kept` has the input first.
kernel void reduce(Walk kept, Walk reduced, int kind, OPERAND(to), long parts, OPERAND(from),
                   long parts_in) {
  const long item = get_global_id(0);
  if (item >= kept.count * parts) return;
  // Neighbouring work-items read neighbouring memory.
  const bool by_columns = parts_in == 0 && kept.first[0] < reduced.first[0];
  const long output = by_columns ? item % kept.count : item / parts;
  const long part = by_columns ? item / kept.count : item % parts;
  const Offsets at = offsets_at(&kept, output);

  Partial total = {LONG_MAX, kind <= MEAN ? 0 : -INFINITY};
  if (parts_in > 0) {
    for (long i = part; i < parts_in; i += parts)
      total = combine(kind, total, START(Partial, from)[output * parts_in + i]);
  } else if (kind <= MEAN) {
    Sum sum = {0, 0};
    for (long i = part; i < reduced.count; i += parts)
      add_to(&sum, START(float, from)[at.first + offsets_at(&reduced, i).first]);
    total.value = sum.value;
  } else {
    for (long i = part; i < reduced.count; i += parts) {
      const float x = START(float, from)[at.first + offsets_at(&reduced, i).first];
      const Partial one = {i, kind == SMALLEST ? -x : x};
      total = combine(kind, total, one);
    }
  }

  if (parts > 1) {
    START(Partial, to)[output * parts + part] = total;
  } else if (kind == ARGMAX) {
    START(long, to)[at.second] = total.position;
  } else {
    START(float, to)[at.second] = kind == MEAN       ? total.value / reduced.count
                                  : kind == SMALLEST ? -total.value
                                                     : total.value;
  }
}

// What comes before each of the other files. Kernels branch on their arguments, the same way in
// every work-item, so that there are few of them for the driver to compile.

// An operand arrives as a buffer and an offset in bytes.
#define OPERAND(name) global uchar *name##_buffer, ulong name##_offset
#define START(type, name) ((global type*)(name##_buffer + name##_offset))

// As backplane::DType. The low byte is an element's bits.
enum {
  I8 = 0x008, I32 = 0x020, I64 = 0x040, U8 = 0x108,
  F16 = 0x210, F32 = 0x220, F64 = 0x240, BF16 = 0x410, BOOL = 0x608
};

// As sdk::Fault.
typedef struct {
  long happened, value, limit;
} Report;
typedef struct {
  Report index, label;
} Fault;

// Nested loops over up to three operands, innermost first. Strides are in elements. No array has
// two dimensions, because Mesa 22.3 gets the size of such an argument wrong.
typedef struct {
  long count, rank;
  long sizes[8];
  long first[8], second[8], third[8];
} Walk;

typedef struct {
  long first, second, third;
} Offsets;

// Every index is a constant. With any other, AMD's compiler copies the walk for each work-item.
#define WALK_AXIS(axis)                     \
  if (axis + 1 >= walk->rank) {             \
    WALK_BY(axis, position);                \
    return at;                              \
  }                                         \
  outer = position / walk->sizes[axis];     \
  position -= outer * walk->sizes[axis];    \
  WALK_BY(axis, position);                  \
  position = outer
#define WALK_BY(axis, index)                \
  at.first += index * walk->first[axis];    \
  at.second += index * walk->second[axis];  \
  at.third += index * walk->third[axis]

Offsets offsets_at(const Walk* walk, long position) {
  Offsets at = {0, 0, 0};
  long outer;
  WALK_AXIS(0);
  WALK_AXIS(1);
  WALK_AXIS(2);
  WALK_AXIS(3);
  WALK_AXIS(4);
  WALK_AXIS(5);
  WALK_AXIS(6);
  WALK_BY(7, position);
  return at;
}

// A sum that carries its rounding error along (Kahan). A plain one stops growing at 2^24 terms.
typedef struct {
  float value, error;
} Sum;

void add_to(Sum* sum, float term) {
  const float corrected = term - sum->error;
  const float next = sum->value + corrected;
  sum->error = isfinite(next) ? next - sum->value - corrected : 0;
  sum->value = next;
}

// Of a vector of i32 or i64.
long index_at(global const uchar* indices, int dtype, long at) {
  return dtype == I64 ? ((global const long*)indices)[at] : ((global const int*)indices)[at];
}

void report(global Report* to, long value, long limit) {
  to->happened = 1;
  to->value = value;
  to->limit = limit;
}

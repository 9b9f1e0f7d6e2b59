// What comes before each of the other files. Kernels branch on their arguments, the same way in
// every work-item, so that there are few of them for the driver to compile.

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void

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

// Nested loops over up to three operands, innermost first. Strides are in elements.
typedef struct {
  long count, rank;
  long sizes[8];
  long strides[8][3];
} Walk;

typedef struct {
  long first, second, third;
} Offsets;

Offsets offsets_at(const Walk* walk, long position) {
  Offsets at = {0, 0, 0};
  for (int axis = 0; axis < walk->rank; ++axis) {
    long index = position;
    if (axis + 1 < walk->rank) {
      position /= walk->sizes[axis];
      index -= position * walk->sizes[axis];
    }
    at.first += index * walk->strides[axis][0];
    at.second += index * walk->strides[axis][1];
    at.third += index * walk->strides[axis][2];
  }
  return at;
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

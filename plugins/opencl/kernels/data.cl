// Fill, copy, gather and random numbers. Any element travels in the low bits of a ulong.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double Real;
#else
typedef float Real;
#endif

ulong load(global const uchar* start, int dtype, long at) {
  switch (dtype & 255) {
    case 8: return start[at];
    case 16: return ((global const ushort*)start)[at];
    case 32: return ((global const uint*)start)[at];
    default: return ((global const ulong*)start)[at];
  }
}

void store(global uchar* start, int dtype, long at, ulong bits) {
  switch (dtype & 255) {
    case 8: start[at] = (uchar)bits; break;
    case 16: ((global ushort*)start)[at] = (ushort)bits; break;
    case 32: ((global uint*)start)[at] = (uint)bits; break;
    default: ((global ulong*)start)[at] = bits;
  }
}

bool is_floating(int dtype) {
  return dtype == F16 || dtype == BF16 || dtype == F32 || dtype == F64;
}

long whole_of(ulong bits, int dtype) {
  switch (dtype) {
    case I8: return as_char((uchar)bits);
    case I32: return as_int((uint)bits);
    case BOOL: return bits != 0;
    default: return as_long(bits);
  }
}

Real real_of(ulong bits, int dtype) {
  const ushort narrow = (ushort)bits;
  switch (dtype) {
    case F16: return vload_half(0, (const half*)&narrow);
    case BF16: return as_float((uint)bits << 16);
    case F32: return as_float((uint)bits);
#ifdef cl_khr_fp64
    case F64: return as_double(bits);
#endif
    default: return (Real)whole_of(bits, dtype);
  }
}

ulong bits_of(Real value, int dtype) {
  const uint single = as_uint((float)value);
  if (dtype == F32) return single;
  if (dtype == BF16)
    return isnan(value) ? single >> 16 | 0x40 : (single + 0x7fff + (single >> 16 & 1)) >> 16;
  if (dtype == F16) {
    ushort narrow;
    vstore_half_rte(as_float(single), 0, (half*)&narrow);
    return narrow;
  }
#ifdef cl_khr_fp64
  if (dtype == F64) return as_ulong(value);
#endif
  if (dtype == BOOL) return value != 0;
  const long whole = isnan(value)        ? 0
                     : value >= 0x1p63f  ? LONG_MAX
                     : value <= -0x1p63f ? LONG_MIN
                                         : (long)value;
  switch (dtype) {
    case I8: return as_uchar(convert_char_sat(whole));
    case U8: return convert_uchar_sat(whole);
    case I32: return as_uint(convert_int_sat(whole));
    default: return as_ulong(whole);
  }
}

ulong cast(ulong bits, int from, int to) {
  if (from == to && to != BOOL) return bits;
  if (is_floating(from)) return bits_of(real_of(bits, from), to);
  const long whole = whole_of(bits, from);
  // By way of f64, an i64 would be rounded twice.
  if (is_floating(to)) return bits_of(to == F64 ? (Real)whole : (Real)(float)whole, to);
  return to == BOOL ? whole != 0 : as_ulong(whole);
}

kernel void fill(Walk walk, OPERAND(out), int dtype, ulong bits) {
  const long position = get_global_id(0);
  if (position < walk.count)
    store(START(uchar, out), dtype, offsets_at(&walk, position).first, bits);
}

kernel void copy(Walk walk, OPERAND(out), int to, OPERAND(x), int from) {
  const long position = get_global_id(0);
  if (position >= walk.count) return;
  const Offsets at = offsets_at(&walk, position);
  store(START(uchar, out), to, at.first, cast(load(START(uchar, x), from, at.second), from, to));
}

kernel void gather(Walk walk, OPERAND(out), OPERAND(x), int dtype, long rows, long row_stride,
                   OPERAND(indices), int index_dtype, global Fault* fault) {
  const long position = get_global_id(0);
  if (position >= walk.count) return;
  const Offsets at = offsets_at(&walk, position);
  const long index = index_at(START(uchar, indices), index_dtype, at.third);
  if (index < -rows || index >= rows) {
    report(&fault->index, index, rows);
    return;
  }
  const long row = index < 0 ? index + rows : index;
  store(START(uchar, out), dtype, at.first,
        load(START(uchar, x), dtype, row * row_stride + at.second));
}

#ifdef cl_khr_fp64

// One block of Philox4x32-10, as docs/ops.md defines it.
uint4 random_block(ulong seed, ulong number) {
  uint4 words = (uint4)((uint)number, (uint)(number >> 32), 0, 0);
  uint2 key = (uint2)((uint)seed, (uint)(seed >> 32));
  for (int i = 0; i < 10; ++i, key += (uint2)(0x9e3779b9u, 0xbb67ae85u)) {
    words = (uint4)(mul_hi(0xcd9e8d57u, words.z) ^ words.y ^ key.x, 0xcd9e8d57u * words.z,
                    mul_hi(0xd2511f53u, words.x) ^ words.w ^ key.y, 0xd2511f53u * words.x);
  }
  return words;
}

// Of the element `i` of a block of `size` elements.
double fraction(uint4 block, int size, int i) {
  const uint words[4] = {block.x, block.y, block.z, block.w};
  return size == 4 ? (words[i] >> 8) * 0x1p-24
                   : (upsample(words[2 * i], words[2 * i + 1]) >> 11) * 0x1p-53;
}

kernel void random_uniform(Walk walk, OPERAND(out), int dtype, int size, double low, double high,
                           ulong seed, ulong counter) {
  const long start = get_global_id(0) * size;
  const uint4 block = random_block(seed, counter + get_global_id(0));
  for (int i = 0; i < size && start + i < walk.count; ++i) {
    const double value = fma(fraction(block, size, i), high - low, low);
    ulong bits = bits_of(is_floating(dtype) ? value : floor(value), dtype);
    if (!(real_of(bits, dtype) < high))
      bits = bits_of(is_floating(dtype) ? low : floor(low), dtype);
    store(START(uchar, out), dtype, offsets_at(&walk, start + i).first, bits);
  }
}

kernel void random_normal(Walk walk, OPERAND(out), int dtype, int size, double mean, double stddev,
                          ulong seed, ulong counter) {
  const long start = get_global_id(0) * size;
  const uint4 block = random_block(seed, counter + get_global_id(0));
  for (int i = 0; i < size && start + i < walk.count; ++i) {
    const double unit = size == 4 ? 0x1p-24 : 0x1p-53;
    const double radius = sqrt(-2 * log(fraction(block, size, i & ~1) + unit));
    const double angle = 2 * M_PI * fraction(block, size, i | 1);
    const double value = mean + stddev * (radius * (i % 2 == 0 ? cos(angle) : sin(angle)));
    store(START(uchar, out), dtype, offsets_at(&walk, start + i).first,
          bits_of(is_floating(dtype) ? value : rint(value), dtype));
  }
}

#endif

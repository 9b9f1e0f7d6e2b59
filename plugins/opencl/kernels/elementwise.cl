// As sdk::Binary and sdk::Unary.
enum { FIRST, ADD, SUB, MUL, DIV, MINIMUM, MAXIMUM, AXPBY, RELU_BACKWARD, SCALE };
enum { SAME, NEG, ABS, EXP, LOG, SQRT, TANH, SIGMOID, RELU, GELU, GELU_TANH };

float apply_binary(int binary, float a, float b, float alpha, float beta) {
  switch (binary) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MINIMUM: return a < b || isnan(a) ? a : b;
    case MAXIMUM: return a > b || isnan(a) ? a : b;
    case AXPBY: return alpha * a + beta * b;
    case RELU_BACKWARD: return b <= 0 ? 0 : a;
    case SCALE: return alpha * a;
    default: return a;
  }
}

float apply_unary(int unary, float x) {
  switch (unary) {
    case NEG: return -x;
    case ABS: return fabs(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SQRT: return sqrt(x);
    case TANH: return tanh(x);
    case SIGMOID: return 1 / (1 + exp(-x));
    case RELU: return x <= 0 ? 0 : x;
    case GELU: return x * (0.5f * (1 + erf(x * M_SQRT1_2_F)));
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    case GELU_TANH: return x / (1 + exp(-x * (1.5957691216f + 0.0713548163f * x * x)));
    default: return x;
  }
}

kernel void map(Walk walk, OPERAND(out), OPERAND(a), OPERAND(b), int binary, int unary, float alpha,
                float beta) {
  const long position = get_global_id(0);
  if (position >= walk.count) return;
  const Offsets at = offsets_at(&walk, position);
  START(float, out)[at.first] = apply_unary(
      unary,
      apply_binary(binary, START(float, a)[at.second], START(float, b)[at.third], alpha, beta));
}

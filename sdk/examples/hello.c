/* A host in C: a dense layer, and then a program of its own. Usage: hello [SELECTOR]
 *
 *     gcc -std=c99 hello.c $(pkg-config --cflags --libs backplane) -o hello
 */
#include <backplane/host.h>
#include <backplane/ops.h>
#include <stdio.h>
#include <stdlib.h>

static bp_error error = {.struct_size = sizeof(bp_error)};

static void check(bp_code code) {
  if (code == BP_OK) return;
  fprintf(stderr, "hello: %s\n", error.message);
  exit(1);
}

/* `values` may be null. */
static bp_tensor matrix(bp_stream stream, int64_t rows, int64_t columns, const float* values) {
  const bp_dtype f32 = {BP_FLOAT, 32, 1};
  const int64_t shape[] = {rows, columns};
  bp_tensor made = NULL;
  check(bp_tensor_empty(stream, f32, 2, shape, &made, &error));
  if (values != NULL)
    check(bp_upload(stream, made, values, sizeof(float) * rows * columns, &error));
  return made;
}

/* y = relu(x @ w + bias) */
static void dense_layer(bp_stream stream, bp_tensor y, bp_tensor x, bp_tensor w, bp_tensor bias) {
  const bp_tensor inputs[] = {x, w, bias};
  const int64_t relu = BP_ACTIVATION_RELU;
  const bp_attribute activation = {sizeof(bp_attribute), "activation", &relu, 1};
  const bp_attribute* attributes[] = {&activation};
  const bp_call call = {.struct_size = sizeof(bp_call),
                        .op = BP_OP_MATMUL,
                        .outputs = &y,
                        .output_count = 1,
                        .inputs = inputs,
                        .input_count = 3,
                        .attributes = attributes,
                        .attribute_count = 1};
  check(bp_run(stream, &call, &error));
}

/* y = y * y + addend */
static void square_and_add(bp_stream stream, bp_tensor y, double addend) {
  /* Values 0 and 1 are the parameters, and 2 and 3 the steps' results. */
  const bp_step steps[] = {
      {.function = "square", .arguments = (const int32_t[]){0}, .argument_count = 1},
      {.function = "add", .arguments = (const int32_t[]){2, 1}, .argument_count = 2}};
  const int32_t result = 3;
  const bp_tensor inputs[] = {y, NULL};
  const bp_scalar number = {BP_SCALAR_F64, {.f64 = addend}};
  bp_call call = {.struct_size = sizeof(bp_call),
                  .op = BP_OP_MAP,
                  .outputs = &y,
                  .output_count = 1,
                  .inputs = inputs,
                  .input_count = 2,
                  .scalars = &number,
                  .scalar_count = 1};
  check(bp_program_create(2, steps, 2, &result, 1, &call.program, &error));
  check(bp_run(stream, &call, &error));
  bp_program_release(call.program);
}

int main(int argc, char** argv) {
  bp_device device = NULL;
  bp_stream stream = NULL;
  const char* id = NULL;
  check(bp_open(argc > 1 ? argv[1] : NULL, NULL, &device, &error));
  check(bp_device_id(device, &id, &error));
  check(bp_device_stream(device, 0, &stream, &error));

  bp_tensor x = matrix(stream, 2, 3, (const float[]){1, 2, 3, 4, 5, 6});
  bp_tensor w = matrix(stream, 3, 2, (const float[]){1, 0, 0, 1, 1, -1});
  bp_tensor bias = matrix(stream, 1, 2, (const float[]){-5, 3});
  bp_tensor y = matrix(stream, 2, 2, NULL);
  dense_layer(stream, y, x, w, bias);
  square_and_add(stream, y, 0.5);

  float result[4];
  check(bp_download(stream, result, sizeof(result), y, &error));
  printf("%s: %g %g %g %g\n", id, result[0], result[1], result[2], result[3]);

  bp_tensor_release(x);
  bp_tensor_release(w);
  bp_tensor_release(bias);
  bp_tensor_release(y);
  bp_stream_release(stream);
  bp_device_release(device);
  return 0;
}

/* Trains any compiled program on one batch that it makes up.
 *
 *   demi compile model.onnx --dim batch=16 -o model.demi
 *   train model.demi 100
 */

#include <demi/demi.h>

#include <stdio.h>
#include <stdlib.h>

static void check(demi_status status) {
  if (status == DEMI_OK)
    return;
  fprintf(stderr, "error: %s\n", demi_last_error());
  exit(1);
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory) {
    fputs("error: out of memory\n", stderr);
    exit(1);
  }
  return memory;
}

/* Floats can stand for integers too, since demi converts what it is given. */
static demi_tensor make_up(const demi_port *input) {
  size_t count = 1;
  for (int32_t axis = 0; axis < input->rank; ++axis)
    count *= (size_t)input->shape[axis];

  float *values = allocate(count, sizeof *values);
  for (size_t i = 0; i < count; ++i) {
    if (input->has_range) /* labels or indices */
      values[i] = (float)(rand() % (input->max + 1));
    else if (input->type >= DEMI_FLOAT16)
      values[i] = 2.0f * (float)rand() / (float)RAND_MAX - 1;
    else /* most likely a mask */
      values[i] = 1;
  }
  return (demi_tensor){input->name, DEMI_FLOAT32, input->rank, input->shape,
                       values};
}

int main(int argc, char **argv) {
  int steps = argc == 3 ? atoi(argv[2]) : 20;
  if (argc < 2 || argc > 3 || steps < 1) {
    fputs("usage: train PROGRAM.demi [STEPS]\n", stderr);
    return 2;
  }

  demi_options *options;
  demi_session *session;
  check(demi_create_options(&options));
  check(demi_set_number(options, "lr", 0.01));
  check(demi_open(argv[1], options, &session));
  demi_free_options(options);

  const demi_port *inputs;
  size_t count;
  check(demi_get_inputs(session, DEMI_TRAIN, /*variant=*/0, &inputs, &count));
  demi_tensor *batch = allocate(count, sizeof *batch);
  for (size_t i = 0; i < count; ++i)
    batch[i] = make_up(&inputs[i]);

  for (int step = 1; step <= steps; ++step) {
    demi_step_result result = {.size = sizeof result};
    check(demi_step(session, batch, count, &result));
    printf("step %d loss %.6f%s\n", step, result.loss,
           result.skipped ? " (skipped)" : "");
    for (const char *warning; (warning = demi_take_warning(session));)
      fprintf(stderr, "warning: %s\n", warning);
  }

  for (size_t i = 0; i < count; ++i)
    free((void *)batch[i].data);
  free(batch);
  demi_close(session);
  return 0;
}

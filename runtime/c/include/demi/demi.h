/*===- demi.h - Trains and runs a compiled program, from C --------*- C -*-===*\
 *
 *   demi_session *session;
 *   demi_step_result result = {.size = sizeof result};
 *   if (demi_open("model.demi", NULL, &session) ||
 *       demi_step(session, batch, 2, &result))
 *     fprintf(stderr, "error: %s\n", demi_last_error());
 *
 * A function that fails changes nothing, and its session can go on. One thread
 * at a time may use a session. No pointer may be null unless that is stated,
 * and none that a function is given is kept. Later releases only add functions,
 * enumerators, options, and fields of the structures that start with `size`.
 *
\*===----------------------------------------------------------------------===*/

#ifndef DEMI_DEMI_H
#define DEMI_DEMI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.2.0". */
const char *demi_version(void);

/* Errors */

typedef enum demi_status {
  DEMI_OK = 0,
  /* A mistake in the call itself, such as a null pointer or an unknown option.
   */
  DEMI_INVALID_ARGUMENT = 1,
  /* A bad file, bad data or a failed run. */
  DEMI_FAILED = 2,
  DEMI_OUT_OF_MEMORY = 3
} demi_status;

/* Why this thread's last failed call failed, in the command line's words. It
 * lasts until the next one fails, and is empty before the first. */
const char *demi_last_error(void);

/* Tensors */

typedef int32_t demi_type;
enum {
  DEMI_BOOL = 1, /* one byte */
  DEMI_INT8,
  DEMI_INT16,
  DEMI_INT32,
  DEMI_INT64,
  DEMI_UINT8,
  DEMI_UINT16,
  DEMI_UINT32,
  DEMI_UINT64,
  DEMI_FLOAT16,
  DEMI_BFLOAT16,
  DEMI_FLOAT32,
  DEMI_FLOAT64
};

/* Dense and row-major. An input may be of any type that holds its values. */
typedef struct demi_tensor {
  const char *name;
  demi_type type;
  int32_t rank;
  const int64_t *shape; /* may be null if `rank` is 0 */
  const void *data;
} demi_tensor;

/* A tensor for each input, in any order. The loss's targets are "labels". */
typedef struct demi_batch {
  const demi_tensor *tensors;
  size_t count;
} demi_batch;

/* Sessions */

/* They are named as the flags of `demi train`, without the dashes in front.
 *   Numbers: lr, momentum, weight-decay, clip-norm, warmup, steps (the length
 *            of the schedule), loss-scale, seed, threads, device.
 *   Texts:   schedule ("constant", "linear" or "cosine"), weights (a file). */
typedef struct demi_options demi_options;

demi_status demi_create_options(demi_options **options);
demi_status demi_set_number(demi_options *options, const char *name,
                            double value);
demi_status demi_set_text(demi_options *options, const char *name,
                          const char *value);
/* `options` may be null. */
void demi_free_options(demi_options *options);

/* A loaded program, with its weights and its optimizer's state. */
typedef struct demi_session demi_session;

/* Loads a `.demi` file. `options` may be null. On failure, `*session` is. */
demi_status demi_open(const char *path, const demi_options *options,
                      demi_session **session);
/* `session` may be null. */
void demi_close(demi_session *session);

/* The oldest warning that has not been taken, or null. It lasts until the next
 * is taken. */
const char *demi_take_warning(demi_session *session);

/* What a program takes */

typedef int32_t demi_purpose;
enum { DEMI_TRAIN = 1, DEMI_EVALUATE, DEMI_PREDICT };

/* An input or an output. */
typedef struct demi_port {
  const char *name;
  demi_type type; /* as the model declares it */
  int32_t rank;
  const int64_t *shape;
  /* If `has_range`, it holds indices or labels, from `min` to `max`. */
  int32_t has_range;
  int64_t min, max;
} demi_port;

/* A program has a variant for each set of shapes that it was compiled for. A
 * forward-only one has none but to predict. */
demi_status demi_count_variants(demi_session *session, demi_purpose purpose,
                                size_t *count);
/* `variant` counts from 0. The ports last as long as the session. */
demi_status demi_get_inputs(demi_session *session, demi_purpose purpose,
                            size_t variant, const demi_port **ports,
                            size_t *count);
/* Those of `demi_predict`. */
demi_status demi_get_outputs(demi_session *session, size_t variant,
                             const demi_port **ports, size_t *count);

/* Training */

typedef struct demi_step_result {
  /* The caller sets it to `sizeof(demi_step_result)`. */
  size_t size;
  /* From 1. It counts skipped steps too. */
  int64_t step;
  /* Unscaled, and from before the update. */
  float loss, gradient_norm;
  /* Those that the step used. */
  float learning_rate, loss_scale;
  /* Whether it was not finite, and so made no update. */
  int32_t skipped;
  /* Then "loss-scale", "precision", "model" or "data", and the node or input at
   * fault if that is known. Otherwise empty. They last until the next step. */
  const char *cause, *culprit;
} demi_step_result;

/* Makes one update. `result` may be null. */
demi_status demi_step(demi_session *session, const demi_tensor *tensors,
                      size_t count, demi_step_result *result);
/* As above, from the gradients of several batches, whose shapes may differ. */
demi_status demi_step_over(demi_session *session, const demi_batch *batches,
                           size_t count, demi_step_result *result);

/* Before the schedule is applied. */
demi_status demi_get_learning_rate(demi_session *session, float *rate);
demi_status demi_set_learning_rate(demi_session *session, float rate);

/* Evaluation and prediction, with dropout off and running statistics */

typedef struct demi_evaluation {
  /* The caller sets it to `sizeof(demi_evaluation)`. */
  size_t size;
  /* The mean of `count` terms. */
  double loss, count;
  /* How many of them a classifier got right; -1 for any other model. */
  double correct;
} demi_evaluation;

demi_status demi_evaluate(demi_session *session, const demi_tensor *tensors,
                          size_t count, demi_evaluation *result);
/* Labels are ignored. The outputs last until the next prediction. */
demi_status demi_predict(demi_session *session, const demi_tensor *tensors,
                         size_t count, const demi_tensor **outputs,
                         size_t *output_count);

/* Weights and checkpoints */

/* The FP32 weights and running statistics, under the model's names. They last
 * until the session is next given to any function. */
demi_status demi_get_weights(demi_session *session, const demi_tensor **weights,
                             size_t *count);
/* Replaces those that are named. */
demi_status demi_set_weights(demi_session *session, const demi_tensor *weights,
                             size_t count);
/* Writes them as a `.safetensors` file. */
demi_status demi_save_weights(demi_session *session, const char *path);

/* Into a folder as that of `demi train --checkpoint`. It refuses one with
 * checkpoints that this session has neither saved nor resumed from. */
demi_status demi_save_checkpoint(demi_session *session, const char *folder);
/* Goes on from the folder's newest checkpoint, if it has one. `*steps` becomes
 * the number of steps that the session has now taken; `steps` may be null. */
demi_status demi_resume(demi_session *session, const char *folder,
                        int64_t *steps);

#ifdef __cplusplus
}
#endif

#endif /* DEMI_DEMI_H */

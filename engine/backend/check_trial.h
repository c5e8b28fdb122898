/* check_trial.h: what one operator case works with: seeded data, guarded buffers and comparisons.
 *
 * The first failure is kept in `status`, and later calls still return host memory of the size asked for. So a
 * case need look at `status` only before it passes device memory to an operator. */
#ifndef DT_CHECK_TRIAL_H
#define DT_CHECK_TRIAL_H

#include "engine/backend/backend.h"

enum { DT_TRIAL_HOST_BYTES = 64 << 20, DT_TRIAL_BUFFERS = 160 };

typedef struct {
    dt_backend *backend;
    char *data;
    const void *contents; /* host: what it was filled with, or NULL */
    size_t n_bytes;
} dt_trial_buffer;

typedef struct {
    dt_backend *tested, *reference;
    dt_status status;
    dt_error *error;
    uint64_t random;      /* state of the seeded stream */
    uint64_t fingerprint; /* of all that was read back from `tested` */
    uint64_t n_keys;      /* given to `run` */
    char *host;           /* [DT_TRIAL_HOST_BYTES] */
    size_t host_used_bytes;
    dt_trial_buffer buffers[DT_TRIAL_BUFFERS];
    int32_t n_buffers;
} dt_trial;

/* Records a failure, unless there is one already. */
#define DT_TRIAL_REQUIRE(trial, condition, ...)                                    \
    do {                                                                           \
        if ((trial)->status == DT_OK && !(condition)) {                            \
            (trial)->status = DT_FAIL((trial)->error, DT_ERR_SYSTEM, __VA_ARGS__); \
        }                                                                          \
    } while (0)

/* Zeroed host memory that lasts until the end of the case. */
void *dt_trial_host(dt_trial *trial, int32_t count, size_t item_bytes);

/* The same, filled with seeded values that are uniform in centre ± spread. */
float *dt_trial_floats(dt_trial *trial, int32_t count, float centre, float spread);

/* Device memory between two guard regions, until the end of the case. `allocate` leaves it unwritten,
 * `poison` fills it with NaN bits, and `put` with `contents`, which must last as long; NULL gives NULL. */
void *dt_trial_allocate(dt_trial *trial, dt_backend *backend, size_t n_bytes);
void *dt_trial_poison(dt_trial *trial, dt_backend *backend, int32_t count, size_t item_bytes);
void *dt_trial_put(dt_trial *trial, dt_backend *backend, const void *contents, int32_t count,
                   size_t item_bytes);

/* A host copy of a whole buffer. */
void *dt_trial_get(dt_trial *trial, const void *data, int32_t count, size_t item_bytes);

/* Calls `reserve`; true while the case has not failed. */
bool dt_trial_reserve(dt_trial *trial, dt_backend *backend, int32_t n_rows, int32_t n_positions);

/* Has the effect of queue(context). With `replay`, that comes from a third `run` of one key, after two with
 * zeros in `input`. Both buffers are then refilled, so they must come from `put` or `poison`. */
void dt_trial_run(dt_trial *trial, bool replay, void (*queue)(void *context), void *context,
                  const void *input, const void *output);

/* Requires values to be as near the expected ones as rounding the operands to `dtype` leaves them. */
void dt_trial_near(dt_trial *trial, const char *what, dt_dtype dtype, const float *found,
                   const float *expected, int32_t count);

/* Requires `count` four-byte words to have equal bits. */
void dt_trial_same(dt_trial *trial, const char *what, const void *found, const void *expected, int32_t count);

/* Ends a case: checks the guard regions and releases all its memory. */
void dt_trial_end(dt_trial *trial);

#endif

/* check.h: one list of seeded operator cases for every back end.
 *
 * A case runs on two back ends and compares them within the rounding that backend.h allows. It also requires
 * of the tested one that nothing is written outside a buffer, and that a row has the same bits alone, among
 * others, in a tree and in a replay. */
#ifndef DT_CHECK_H
#define DT_CHECK_H

#include "engine/backend/backend.h"

typedef enum {
    DT_CASES_QUICK, /* a few small cases that reach every operator, for start-up */
    DT_CASES_ALL
} dt_cases;

/* Fails with the first case that goes wrong. *fingerprint, unless NULL, becomes a hash of all results of
 * `tested`. Both back ends lose their recordings and keep the room that the cases reserved. */
dt_status dt_check_backend(dt_backend *tested, dt_backend *reference, dt_cases cases, uint64_t *fingerprint,
                           dt_error *error);

/* The start-up check: the quick cases against the portable CPU path. A failure names the device and
 * `--device cpu`. */
dt_status dt_check_device(dt_backend *tested, dt_error *error);

#endif

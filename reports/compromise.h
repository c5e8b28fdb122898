/* compromise.h: the one shape to give an engine that cannot change its tree with the batch size. */
#ifndef DT_COMPROMISE_H
#define DT_COMPROMISE_H

#include "optimizer/solver.h"
#include "reports/export.h"

/* Starts zeroed. Free it after a failure too. */
typedef struct {
    dt_shape shape;      /* may be off */
    double speedup;      /* the geometric mean over the batch sizes */
    int32_t n_batches;   /* that fit in memory, less those that miss a floor which others meet */
    dt_solution *best;   /* [n_batches] each batch size's own answer, rising */
    dt_solution *chosen; /* [n_batches] `shape` at each */
} dt_compromise;

/* Solves for options->batch, or for all the run's batch sizes when that is 0. The options' context and
 * temperature must be given. `allowed` is as in dt_question. */
dt_status dt_compromise_solve(const dt_calibration *run, const dt_export_options *options, dt_noise noise,
                              bool (*allowed)(dt_shape shape), dt_compromise *compromise, dt_error *error);
void dt_compromise_free(dt_compromise *compromise);

#endif

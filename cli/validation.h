/* validation.h: runs a stored plan and its rivals for real, beside their predictions. */
#ifndef DT_VALIDATION_H
#define DT_VALIDATION_H

#include "optimizer/plans.h"
#include "profiler/workload.h"

typedef struct {
    const dt_pair *pair;
    const dt_calibration *run;
    const dt_plans *plans;
    const dt_workload *workload;
    bool seen; /* take prompts that the run traced, in place of those that it did not */
    int32_t max_tokens;
    const dt_progress *progress;
} dt_validator;

/* How many of the workload's prompts are of the kind wanted, at this solution's temperature. */
int32_t dt_validator_available(const dt_validator *validator, const dt_solution *solution);

/* Makes requests of the first available prompts, and returns the context halfway through a mean one. */
int32_t dt_validator_requests(const dt_validator *validator, const dt_solution *solution,
                              dt_request *requests, int32_t n_requests);

/* Given each point's role and shape, fills in the rest by running n_prompts ≥ 1 of the available prompts at
 * the solution's load. */
dt_status dt_validator_run(const dt_validator *validator, const dt_solution *solution, int32_t n_prompts,
                           int32_t n_repeats, dt_point *points, int32_t n_points, dt_error *error);

/* Writes the points for plain decoding, the plan's fixed shape unless that is off, and `auto`. Returns how
 * many. */
int32_t dt_validator_own_points(const dt_solution *solution, dt_point points[3]);

/* The solver behind a solution. */
dt_solver *dt_validator_solver(const dt_validator *validator, const dt_solution *solution);

#endif

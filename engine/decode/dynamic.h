/* dynamic.h: the policy behind `--shape auto`.
 *
 * Each round it maximises expected tokens minus the time taken, priced at the best rate that the plan says
 * can be kept up. That one objective decides which requests draft, each level's width, the depth, and the
 * rows to verify. The nodes of all requests compete for the same rows. */
#ifndef DT_DYNAMIC_H
#define DT_DYNAMIC_H

#include "engine/decode/plan.h"

/* Serves batches of up to n_slots. There is one plan for each calibrated temperature; they are borrowed, and
 * their entries may change between rounds. */
dt_status dt_dynamic_create(const dt_plan *plans, int32_t n_plans, int32_t n_slots, dt_policy **policy,
                            dt_error *error);

/* Takes NULL too. */
void dt_dynamic_destroy(dt_policy *policy);

#endif

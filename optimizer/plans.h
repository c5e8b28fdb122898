/* plans.h: a solved calibration in the form that the engine takes, one plan for each temperature. */
#ifndef DT_PLANS_H
#define DT_PLANS_H

#include "optimizer/solver.h"

/* Starts zeroed. It borrows the calibration. Free it after a failure too. */
typedef struct {
    int32_t n_plans;
    dt_plan plans[DT_MAX_TEMPERATURES];
    dt_solver *solvers[DT_MAX_TEMPERATURES]; /* behind each plan */
    dt_plan_entry *entries;
} dt_plans;

dt_plan_entry dt_plans_entry(const dt_solution *solution);

/* The calibration has at least one solution. */
dt_status dt_plans_create(const dt_calibration *calibration, dt_plans *plans, dt_error *error);
void dt_plans_free(dt_plans *plans);

#endif

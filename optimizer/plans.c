#include "optimizer/plans.h"

#include "engine/base/size.h"

#include <stdlib.h>

dt_plan_entry dt_plans_entry(const dt_solution *solution)
{
    return (dt_plan_entry){solution->batch,
                           solution->context,
                           solution->shape,
                           solution->use_dynamic,
                           dt_solution_auto(solution)->speedup,
                           solution->max_round_ms};
}

dt_status dt_plans_create(const dt_calibration *calibration, dt_plans *plans, dt_error *error)
{
    plans->entries = DT_NEW(dt_plan_entry, calibration->n_solutions);
    if (!plans->entries) {
        return DT_FAIL_MEMORY(error);
    }
    for (int32_t at = 0; at < calibration->n_solutions; at++) {
        const dt_solution *solution = &calibration->solutions[at];
        if (at == 0 || solution->temperature != solution[-1].temperature) {
            if (plans->n_plans == DT_MAX_TEMPERATURES) {
                break;
            }
            dt_solver **solver = &plans->solvers[plans->n_plans];
            DT_TRY(dt_solver_create(calibration, solution->temperature,
                                    solution->shared_noise ? DT_NOISE_SHARED : DT_NOISE_NONE, solver, error));
            plans->plans[plans->n_plans] = *dt_solver_plan(*solver);
            plans->plans[plans->n_plans++].entries = &plans->entries[at];
        }
        plans->entries[at] = dt_plans_entry(solution);
        plans->plans[plans->n_plans - 1].n_entries++;
    }
    return DT_OK;
}

void dt_plans_free(dt_plans *plans)
{
    for (int32_t at = 0; at < plans->n_plans; at++) {
        dt_solver_destroy(plans->solvers[at]);
    }
    free(plans->entries);
    *plans = (dt_plans){0};
}

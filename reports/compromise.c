#include "reports/compromise.h"

#include "engine/base/size.h"

#include <stdlib.h>

static dt_status solve_batches(const dt_calibration *run, int32_t batch, dt_solver *solver,
                               dt_question question, dt_compromise *compromise, dt_error *error)
{
    const int32_t n_batches = batch ? 1 : run->loads.n_batches;
    dt_solution *best = compromise->best = DT_NEW(dt_solution, n_batches);
    compromise->chosen = DT_NEW(dt_solution, n_batches);
    if (!best || !compromise->chosen) {
        return DT_FAIL_MEMORY(error);
    }
    int32_t n_fitting = 0;
    bool floor_met = false;
    for (int32_t at = 0; at < n_batches; at++) {
        question.batch = batch ? batch : run->loads.batches[at];
        dt_status status = dt_solver_best(solver, &question, &best[n_fitting], error);
        if (status == DT_OK) {
            floor_met |= best[n_fitting++].meets_floor;
        } else if (status != DT_ERR_MEMORY || n_fitting == 0) {
            return status;
        }
    }
    for (int32_t at = 0; at < n_fitting; at++) {
        if (best[at].meets_floor || !floor_met) {
            best[compromise->n_batches++] = best[at];
        }
    }
    return DT_OK;
}

/* More than any shape can add at this batch size to the sum of log speed-ups. */
static double most_gain(const dt_solution *best)
{
    return log(fmax(best->fixed.high / best->plain_tokens_per_second, best->fixed.speedup));
}

/* Fills `chosen` and returns the sum of the log speed-ups. It gives up, with -infinity, on a shape that does
 * not fit, misses a floor that can be met, or cannot reach `to_beat`. */
static double try_shape(dt_solver *solver, dt_question question, dt_shape shape, double to_beat,
                        dt_compromise *compromise)
{
    double sum = 0;
    double most_to_come = 0;
    for (int32_t at = 0; at < compromise->n_batches; at++) {
        most_to_come += most_gain(&compromise->best[at]);
    }
    /* Most shapes lose most at the largest batch size. */
    for (int32_t at = compromise->n_batches - 1; at >= 0; at--) {
        const dt_solution *best = &compromise->best[at];
        dt_solution *chosen = &compromise->chosen[at];
        dt_error error;
        question.batch = best->batch;
        if (sum + most_to_come < to_beat ||
            dt_solver_predict(solver, &question, shape, chosen, &error) != DT_OK ||
            (best->meets_floor && !chosen->meets_floor)) {
            return -INFINITY;
        }
        sum += log(chosen->fixed.speedup);
        most_to_come -= most_gain(best);
    }
    return sum;
}

/* Smaller shapes come first, and keep a tie. */
static dt_shape search(dt_solver *solver, const dt_question *question, dt_compromise *compromise)
{
    const dt_shape limits = dt_solver_plan(solver)->limits;
    dt_shape winner = DT_SHAPE_OFF;
    double most = try_shape(solver, *question, winner, -INFINITY, compromise);
    for (int32_t total = 2; total <= limits.total; total++) {
        for (int32_t depth = 1; depth <= DT_MIN(limits.depth, total - 1); depth++) {
            for (int32_t top_k = 1; top_k <= limits.top_k; top_k++) {
                const dt_shape shape = {depth, top_k, total};
                if (total > dt_shape_pool(depth, top_k) || (question->allowed && !question->allowed(shape))) {
                    continue;
                }
                const double sum = try_shape(solver, *question, shape, most, compromise);
                if (sum > most) {
                    most = sum;
                    winner = shape;
                }
            }
        }
    }
    return isfinite(most) ? winner : compromise->best[compromise->n_batches - 1].shape;
}

static dt_status choose(dt_solver *solver, dt_question question, dt_compromise *compromise, dt_error *error)
{
    bool agreed = true;
    for (int32_t at = 1; at < compromise->n_batches; at++) {
        agreed &= dt_shape_compare(compromise->best[at].shape, compromise->best[0].shape) == 0;
    }
    compromise->shape = agreed ? compromise->best[0].shape : search(solver, &question, compromise);
    compromise->speedup = 1;
    for (int32_t at = 0; at < compromise->n_batches; at++) {
        question.batch = compromise->best[at].batch;
        DT_TRY(dt_solver_predict(solver, &question, compromise->shape, &compromise->chosen[at], error));
        compromise->speedup *= pow(compromise->chosen[at].fixed.speedup, 1.0 / compromise->n_batches);
    }
    return DT_OK;
}

dt_status dt_compromise_solve(const dt_calibration *run, const dt_export_options *options, dt_noise noise,
                              bool (*allowed)(dt_shape shape), dt_compromise *compromise, dt_error *error)
{
    const dt_question question = {
        .context = options->context, .min_request_speed = run->min_request_speed, .allowed = allowed};
    dt_solver *solver = NULL;
    dt_status status;
    DT_CHECK(dt_solver_create(run, options->temperature, noise, &solver, error));
    DT_CHECK(solve_batches(run, options->batch, solver, question, compromise, error));
    DT_CHECK(choose(solver, question, compromise, error));
cleanup:
    dt_solver_destroy(solver);
    return status;
}

void dt_compromise_free(dt_compromise *compromise)
{
    free(compromise->best);
    free(compromise->chosen);
    *compromise = (dt_compromise){0};
}

#include "cli/commands.h"
#include "cli/stored.h"
#include "cli/terminal.h"
#include "cli/validation.h"
#include "engine/base/clock.h"
#include "engine/base/size.h"
#include "profiler/statistics.h"
#include "reports/summary.h"

#include <stdio.h>

enum { DEFAULT_PROMPTS = 8, DEFAULT_REPEATS = 2, N_FINALISTS = 3, MAX_POINTS = 64 };

typedef struct {
    const dt_options *options;
    dt_shape extra; /* from --shape, or off */
    dt_bar bar;
    dt_validator validator;
    dt_point *points; /* MAX_POINTS for each solution */
    dt_validation result;
} session;

/* The points of one load. */
typedef struct {
    dt_point *points;
    int32_t n_points;
    dt_shape limits;
} field;

static void enter(field *entries, dt_shape shape)
{
    bool wanted =
        shape.depth > 0 && dt_shape_compare(dt_shape_cover(shape, entries->limits), entries->limits) == 0;
    for (int32_t at = 0; at < entries->n_points; at++) {
        wanted = wanted && dt_shape_compare(entries->points[at].shape, shape) != 0;
    }
    if (wanted) {
        entries->points[entries->n_points++] = (dt_point){.role = DT_ROLE_RIVAL, .shape = shape};
    }
}

/* The axes of SGLang's bench_speculative.py, with its filter, and its rule that a chain's total is depth + 1.
 */
static void enter_grid(field *entries)
{
    for (int32_t depth = 1; depth <= 7; depth += 2) {
        enter(entries, (dt_shape){depth, 1, depth + 1});
        for (int32_t top_k = 2; top_k <= 8; top_k *= 2) {
            for (int32_t total = 2; total <= DT_MIN(32, depth * top_k + 1); total *= 2) {
                enter(entries, (dt_shape){depth, top_k, total});
            }
        }
    }
}

static int faster_first(const void *a, const void *b)
{
    return dt_compare_doubles(&((const dt_point *)b)->measured, &((const dt_point *)a)->measured);
}

/* Leaves the finalists as the first rivals, and returns where they end. */
static dt_status sweep_grid(session *self, const dt_solution *solution, int32_t n_prompts, field *entries,
                            int32_t *n_final, dt_error *error)
{
    dt_point *const rivals = entries->points + entries->n_points;
    enter_grid(entries);
    const int32_t n_rivals = (int32_t)(entries->points + entries->n_points - rivals);
    const double start_ms = dt_clock_ms();
    if (n_rivals > 0) {
        DT_TRY(dt_validator_run(&self->validator, solution, n_prompts, 1, rivals, NULL, n_rivals, error));
    }
    self->result.sweep_seconds += (dt_clock_ms() - start_ms) / 1000;
    qsort(rivals, (size_t)n_rivals, sizeof *rivals, faster_first);
    *n_final = entries->n_points - DT_MAX(n_rivals - N_FINALISTS, 0);
    return DT_OK;
}

static dt_status validate_load(session *self, const dt_solution *solution, dt_error *error)
{
    const dt_options *options = self->options;
    const dt_plan *plan = dt_solver_plan(dt_validator_solver(&self->validator, solution));
    const int32_t n_available = dt_validator_available(&self->validator, solution);
    const int32_t n_prompts =
        DT_MIN(options->count ? options->count : DT_MAX(DEFAULT_PROMPTS, solution->batch), n_available);
    if (n_prompts == 0) {
        return DT_FAIL(
            error, DT_ERR_INPUT, "%s",
            options->seen
                ? "the run traced none of these prompts; leave out --seen or --prompts"
                : "the run traced all of these prompts; give others with --prompts FILE, or use --seen");
    }
    snprintf(self->bar.detail, sizeof self->bar.detail, "batch %d, temperature %g", solution->batch,
             solution->temperature);
    dt_cell cell;
    dt_costs_cell(&plan->costs, solution->batch, solution->context, &cell);
    field entries = {self->points + self->result.n_points, 0, plan->limits};
    entries.limits.total = DT_MIN(entries.limits.total, cell.max_total);
    entries.n_points = dt_validator_own_points(solution, entries.points);
    if (options->shape) {
        /* A shape that was asked for is refused by name if it is past the limits. */
        enter(&(field){entries.points, entries.n_points, self->extra}, self->extra);
        entries.n_points += entries.points[entries.n_points].role == DT_ROLE_RIVAL;
    } else if (!options->grid) {
        enter(&entries, (dt_shape){3, 1, 4});
        enter(&entries, (dt_shape){5, 4, 8});
    }
    int32_t n_final = entries.n_points;
    if (options->grid) {
        DT_TRY(sweep_grid(self, solution, n_prompts, &entries, &n_final, error));
    }
    DT_TRY(dt_validator_run(&self->validator, solution, n_prompts,
                            options->repeats ? options->repeats : DEFAULT_REPEATS, entries.points, NULL,
                            n_final, error));

    /* Only among the finalists: the best of many single runs is partly the luckiest. */
    double best = 0;
    double planned = 0;
    for (const dt_point *point = entries.points; point < entries.points + n_final; point++) {
        best = point->role == DT_ROLE_AUTO ? best : fmax(best, point->measured);
        planned = point->role == DT_ROLE_PLAN ? point->measured : planned;
    }
    self->result.regret = fmax(self->result.regret, 1 - planned / best);
    self->result.n_points += entries.n_points;
    return DT_OK;
}

static bool is_wanted(const dt_options *options, const dt_calibration *run, const dt_solution *solution)
{
    bool batch = options->batches.count == 0;
    bool temperature = options->temperatures.count == 0;
    for (int32_t at = 0; at < options->batches.count; at++) {
        batch = batch || options->batches.values[at] == solution->batch;
    }
    for (int32_t at = 0; at < options->temperatures.count; at++) {
        temperature = temperature || options->temperatures.values[at] == solution->temperature;
    }
    return batch && temperature &&
           solution->context ==
               (options->contexts.count ? options->contexts.values[0] : run->loads.contexts[0]);
}

static dt_status print(session *self, dt_error *error)
{
    dt_validation *result = &self->result;
    double *errors = DT_NEW(double, result->n_points);
    if (!errors) {
        return DT_FAIL_MEMORY(error);
    }
    for (int32_t at = 0; at < result->n_points; at++) {
        const dt_point *point = &result->points[at];
        errors[at] = fabs(point->predicted - point->measured) / point->measured;
        result->coverage +=
            (point->low <= point->measured && point->measured <= point->high) / (double)result->n_points;
    }
    dt_sort(errors, result->n_points);
    result->median_error = dt_quantile(errors, result->n_points, 0.5);
    result->worst_error = errors[result->n_points - 1];
    free(errors);
    if (self->options->json) {
        return dt_print_json(dt_summary_validation_json(result), error);
    }
    dt_buffer text = {0};
    dt_summary_validation_text(result, &text);
    return dt_print_text(&text, error);
}

static dt_status check_run(const dt_options *options, const dt_calibration *run, dt_error *error)
{
    if (run->setup.random_weights) {
        return DT_FAIL(error, DT_ERR_INPUT,
                       "run %lld has random weights, which decode no text; validate a run with real ones",
                       (long long)run->id);
    }
    for (int32_t at = 0; at < run->n_solutions; at++) {
        if (is_wanted(options, run, &run->solutions[at])) {
            return DT_OK;
        }
    }
    return DT_FAIL(error, DT_ERR_MISSING,
                   "run %lld has no plan for that batch size, context and temperature; calibrate it first",
                   (long long)run->id);
}

static dt_status validate_all(session *self, dt_stored *stored, bool same_setup, dt_error *error)
{
    const dt_calibration *run = stored->run;
    self->points = DT_NEW(dt_point, (int64_t)run->n_solutions * MAX_POINTS);
    if (!self->points) {
        return DT_FAIL_MEMORY(error);
    }
    self->result =
        (dt_validation){.run = run->id, .points = self->points, .calibration_seconds = run->seconds};
    for (const dt_solution *solution = run->solutions; solution < run->solutions + run->n_solutions;
         solution++) {
        const int32_t first = self->result.n_points;
        if (is_wanted(self->options, run, solution)) {
            DT_TRY(validate_load(self, solution, error));
            DT_TRY(same_setup ? dt_db_add_points(stored->db, run->id, self->points + first,
                                                 self->result.n_points - first, error)
                              : DT_OK);
        }
    }
    return print(self, error);
}

static dt_status run(const dt_options *options, dt_error *error)
{
    dt_status status;
    session self = {.options = options, .extra = DT_SHAPE_OFF};
    dt_stored stored = {0};
    dt_pair *pair = NULL;
    dt_workload workload = {0};
    dt_plans plans = {0};
    if (options->shape) {
        DT_TRY(dt_shape_parse(options->shape, &self.extra, error));
    }
    dt_bar_start(&self.bar);
    DT_CHECK(dt_stored_open(options, false, &stored, error));
    DT_CHECK(dt_stored_load(&stored, options, (dt_run_filter){.with_solution = true}, error));
    const dt_calibration *calibration = stored.run;
    const dt_pair_options models = dt_stored_pair_options(calibration, options);
    const char *prompts = options->prompts          ? options->prompts
                          : calibration->prompts[0] ? calibration->prompts
                                                    : NULL;
    DT_CHECK(check_run(options, calibration, error));
    DT_CHECK(dt_pair_open(&models, &self.bar.progress, &pair, error));
    DT_CHECK(dt_workload_load(pair, NULL, prompts, &workload, error));
    DT_CHECK(dt_pair_load(pair, &self.bar.progress, error));
    const dt_setup setup = dt_setup_describe(pair);
    DT_CHECK(dt_stored_check_setup(calibration, options, &setup, error));
    DT_CHECK(dt_plans_create(calibration, &plans, error));
    self.validator = (dt_validator){pair,
                                    calibration,
                                    &plans,
                                    &workload,
                                    options->seen,
                                    options->max_tokens ? options->max_tokens : calibration->max_tokens,
                                    &self.bar.progress};
    status = validate_all(&self, &stored, setup.fingerprint == calibration->setup.fingerprint, error);
cleanup:
    free(self.points);
    dt_plans_free(&plans);
    dt_workload_free(&workload);
    dt_pair_destroy(pair);
    dt_stored_close(&stored);
    return status;
}

const dt_command dt_command_validate = {
    .name = "validate",
    .summary = "Run the plan and rival shapes for real, and compare with the predictions.",
    .details = "Plain decoding, the best fixed shape, auto and the rivals take turns on prompts that "
               "calibration did\n"
               "not trace, twice by default. The rivals are 3,1,4 and 5,4,8, or --shape, or the grid. The "
               "models and\n"
               "placement are the run's, and the results are stored with it.\n\n"
               "Examples:\n"
               "  draftune validate --batch 1,4\n"
               "  draftune validate --prompts questions.jsonl --batch 1 --grid --max-tokens 32",
    .options =
        DT_PAIR_OPTIONS " prompts max-tokens count repeats shape grid seen batch context temperature db run ",
    .run = run,
};

/* summary.h: a calibration for the terminal and as JSON. Names are shown with control characters and bytes
 * that are not UTF-8 replaced. */
#ifndef DT_SUMMARY_H
#define DT_SUMMARY_H

#include "optimizer/calibration.h"

/* The pair and setup, the plan's table, the verdict, and the latest validation points. With no solutions, the
 * costs, and why there is no plan. `asked_shape` says that the solutions are for one given shape: no verdict.
 */
void dt_summary_text(const dt_calibration *run, bool asked_shape, dt_buffer *text);

/* The object that `calibrate --json` and `plan --json` print; NULL when out of memory. */
json_t *dt_summary_json(const dt_calibration *run, bool asked_shape);

/* One line or object for each run in `runs list`. */
void dt_summary_list_text(const dt_calibration *runs, int32_t n_runs, dt_buffer *text);
json_t *dt_summary_list_json(const dt_calibration *runs, int32_t n_runs);

/* What `validate` found. Errors are |predicted - measured| / measured. `regret` is the worst, over loads, of
 * the share by which the plan's fixed shape fell short of the best fixed shape measured. */
typedef struct {
    int64_t run;
    const dt_point *points;
    int32_t n_points;
    double median_error, worst_error, regret;
    double coverage; /* the share of measurements inside their intervals */
    double sweep_seconds, calibration_seconds;
} dt_validation;

void dt_summary_validation_text(const dt_validation *validation, dt_buffer *text);
json_t *dt_summary_validation_json(const dt_validation *validation);

/* Any bytes as a JSON string, with what is not UTF-8 replaced. */
json_t *dt_summary_string(const char *text);

#endif

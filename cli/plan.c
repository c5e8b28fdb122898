#include "cli/commands.h"
#include "cli/stored.h"
#include "cli/terminal.h"
#include "reports/summary.h"

dt_status dt_plan_print(const dt_calibration *run, bool asked_shape, bool json, dt_error *error)
{
    if (json) {
        return dt_print_json(dt_summary_json(run, asked_shape), error);
    }
    dt_buffer text = {0};
    dt_summary_text(run, asked_shape, &text);
    return dt_print_text(&text, error);
}

static dt_status run(const dt_options *options, dt_error *error)
{
    dt_status status;
    dt_stored stored = {0};
    dt_shape shape;
    const bool asked_shape = options->shape && strcmp(options->shape, "auto") != 0;
    if (asked_shape) {
        DT_TRY(dt_shape_parse(options->shape, &shape, error));
    }
    DT_CHECK(dt_stored_solve(options, asked_shape ? &shape : NULL, &stored, error));
    status = dt_plan_print(stored.run, asked_shape, options->json, error);
cleanup:
    dt_stored_close(&stored);
    return status;
}

const dt_command dt_command_plan = {
    .name = "plan",
    .summary = "Solve again from stored measurements, or predict one shape.",
    .details = "It loads no model and changes nothing. Batch sizes and contexts that were not measured are\n"
               "interpolated.\n\n"
               "Examples:\n"
               "  draftune plan --batch 1-64\n"
               "  draftune plan --shape 5,4,16\n"
               "  draftune plan --run 3 --acceptance 1",
    .options =
        " shape batch context temperature draft-noise min-request-speed acceptance target draft db run ",
    .run = run,
};

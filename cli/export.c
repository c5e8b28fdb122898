#include "reports/export.h"

#include "cli/commands.h"
#include "cli/stored.h"
#include "cli/terminal.h"

static dt_status print(const dt_options *options, dt_export *export, dt_error *error)
{
    if (options->json) {
        return dt_print_json(json_incref(export->summary), error);
    }
    if (!options->out) {
        return dt_print_text(&export->config, error);
    }
    dt_note("wrote %s", options->out);
    if (export->command.n_bytes > 0 && export->command.data[export->command.n_bytes - 1] != '\n') {
        dt_buffer_puts(&export->command, "\n");
    }
    return dt_print_text(&export->command, error);
}

static dt_status run(const dt_options *options, dt_error *error)
{
    dt_status status;
    dt_stored stored = {0};
    dt_export export = {0};
    const dt_export_options request = {
        .to = options->to,
        .batch = options->batches.values[0],
        .context = options->contexts.values[0],
        .temperature = options->temperatures.count ? options->temperatures.values[0] : -1,
        .path = options->out,
    };
    if (!options->to) {
        return DT_FAIL(error, DT_ERR_USAGE, "export needs a destination: --to sglang or --to json");
    }
    DT_TRY(dt_export_check(options->to, error));
    DT_TRY(dt_options_require_one_load(options, error));
    DT_CHECK(dt_stored_solve(options, NULL, &stored, error));
    DT_CHECK(dt_export_create(stored.run, &request, &export, error));
    if (options->out) {
        DT_CHECK(dt_stored_write(&stored, options->out, &export.config, error));
    }
    status = print(options, &export, error);
cleanup:
    dt_export_free(&export);
    dt_stored_close(&stored);
    return status;
}

const dt_command dt_command_export = {
    .name = "export",
    .summary = "Write the plan as another engine's configuration.",
    .details =
        "The config goes to standard output. With --out it goes there, and the launch command is printed.\n\n"
        "Example:\n"
        "  draftune export --to sglang --batch 8 --out sglang.yaml",
    .options = " to out batch context temperature acceptance target draft db run ",
    .run = run,
};

#include "cli/commands.h"
#include "cli/stored.h"
#include "cli/terminal.h"
#include "reports/page.h"
#include "reports/summary.h"

static dt_status run(const dt_options *options, dt_error *error)
{
    dt_status status;
    const char *path = options->out ? options->out : "draftune-report.html";
    dt_stored stored = {0};
    dt_buffer html = {0};
    DT_CHECK(dt_stored_solve(options, NULL, &stored, error));
    DT_CHECK(dt_page_render(stored.run, &html, error));
    DT_CHECK(dt_stored_write(&stored, path, &html, error));
    if (options->json) {
        status = dt_print_json(
            json_pack("{s:I,s:o}", "run", (json_int_t)stored.run->id, "out", dt_summary_string(path)), error);
    } else {
        dt_note("wrote %s", path);
    }
cleanup:
    dt_buffer_free(&html);
    dt_stored_close(&stored);
    return status;
}

const dt_command dt_command_report = {
    .name = "report",
    .summary = "Write a calibration as one HTML page with figures.",
    .details =
        "It needs gnuplot. The page holds no prompt or output text, and goes to draftune-report.html unless\n"
        "--out says otherwise.\n\n"
        "Example:\n"
        "  draftune report --out report.html",
    .options = " out acceptance target draft db run ",
    .run = run,
};

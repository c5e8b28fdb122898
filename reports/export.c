#include "reports/export.h"

#include "engine/base/size.h"
#include "optimizer/solver.h"
#include "reports/facts.h"
#include "reports/quote.h"
#include "reports/records.h"
#include "reports/sglang.h"

#include <inttypes.h>
#include <stdlib.h>

static json_t *describe_plan(const dt_calibration *run)
{
    dt_buffer text = {0};
    dt_document notes = {.out = &text, .markup = DT_MARKUP_LINES};
    dt_document_say(&notes, "depth counts drafted levels below the root; top_k, children per node and nodes "
                            "expanded per level; total, tokens verified with the root. Off is 0,0,1.");
    dt_document_say(&notes,
                    "Rates are predicted for decoding alone, summed over the batch, from draftune's own "
                    "costs on this setup. low and high bound a 95%% interval.");
    dt_facts_say_caveats(&notes, run);
    return dt_records_merge(
        json_pack("{ss si ss so}", "format", "draftune-plan", "version", 1, "engine", "draftune " DT_VERSION,
                  "notes", dt_document_take_json(&notes)),
        dt_records_merge(dt_records_run(run),
                         json_pack("{so}", "plan", dt_records_plan(run->solutions, run->n_solutions))));
}

/* Our own plan has room for every load, so it keeps all that the options do not narrow. */
static dt_status export_json(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                             dt_error *error)
{
    dt_calibration narrowed = *run;
    dt_loads *loads = &narrowed.loads;
    const bool stored =
        run->n_solutions > 0 && !options->batch && !options->context && options->temperature < 0;
    if (options->batch) {
        loads->n_batches = 1;
        loads->batches[0] = options->batch;
    }
    if (options->context) {
        loads->n_contexts = 1;
        loads->contexts[0] = options->context;
    }
    if (options->temperature >= 0) {
        loads->n_temperatures = 1;
        loads->temperatures[0] = options->temperature;
    }
    narrowed.solutions = NULL;
    narrowed.n_solutions = 0;
    dt_status status = stored ? DT_OK : dt_solver_solve(&narrowed, NULL, DT_NOISE_BEST, error);
    if (status == DT_OK && !stored && narrowed.n_solutions == 0) {
        status =
            DT_FAIL(error, DT_ERR_MEMORY, "this load does not fit in memory; lower --batch or --context");
    }
    if (status == DT_OK) {
        export->summary = describe_plan(stored ? run : &narrowed);
        char *text = json_dumps(export->summary, JSON_INDENT(2) | JSON_REAL_PRECISION(7));
        export->config.failed |= !text;
        dt_buffer_printf(&export->config, "%s\n", text ? text : "");
        free(text);
    }
    free(narrowed.solutions);
    return status;
}

typedef struct {
    const char *name;
    bool one_load; /* whether it needs one context and one temperature */
    dt_status (*write)(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                       dt_error *error);
} destination;

static const destination DESTINATIONS[] = {
    {"sglang", true, dt_sglang_export},
    {"json", false, export_json},
};

static dt_status find_destination(const char *to, const destination **found, dt_error *error)
{
    dt_buffer names = {0};
    for (size_t at = 0; at < DT_COUNT(DESTINATIONS); at++) {
        if (strcmp(to, DESTINATIONS[at].name) == 0) {
            *found = &DESTINATIONS[at];
            return DT_OK;
        }
    }
    for (size_t at = 0; at < DT_COUNT(DESTINATIONS); at++) {
        dt_buffer_printf(&names, "%s%s", at ? ", " : "", DESTINATIONS[at].name);
    }
    dt_error_set(error, "cannot export to '%.200s'; --to takes one of %s", to, dt_buffer_text(&names));
    dt_buffer_free(&names);
    return DT_ERR_USAGE;
}

dt_status dt_export_check(const char *to, dt_error *error)
{
    const destination *found;
    return find_destination(to, &found, error);
}

dt_status dt_export_create(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                           dt_error *error)
{
    const destination *to;
    dt_export_options load = *options;
    DT_TRY(find_destination(options->to, &to, error));
    if (dt_facts_n_traced(run) == 0) {
        return DT_FAIL(error, DT_ERR_MISSING,
                       "run %" PRId64
                       " has no acceptance, and so no plan to export; %sborrow another run's trace "
                       "with --acceptance RUN",
                       run->id, run->setup.random_weights ? "" : "calibrate again, or ");
    }
    if (to->one_load) {
        load.context = load.context ? load.context : run->loads.contexts[0];
        load.temperature = load.temperature >= 0 ? load.temperature : run->loads.temperatures[0];
    }
    DT_TRY(to->write(run, &load, export, error));
    DT_TRY(dt_buffer_status(&export->config, error));
    DT_TRY(dt_buffer_status(&export->command, error));
    json_t *common =
        json_pack("{ss so so so}", "to", to->name, "path", load.path ? dt_quote_json(load.path) : json_null(),
                  "command", dt_quote_json(dt_buffer_text(&export->command)), "config",
                  dt_quote_json(dt_buffer_text(&export->config)));
    export->summary = dt_records_merge(dt_records_merge(dt_records_run(run), export->summary), common);
    return export->summary ? DT_OK : DT_FAIL_MEMORY(error);
}

void dt_export_free(dt_export *export)
{
    dt_buffer_free(&export->config);
    dt_buffer_free(&export->command);
    json_decref(export->summary);
    export->summary = NULL;
}

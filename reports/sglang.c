#include "reports/sglang.h"

#include "engine/base/file.h"
#include "engine/text/utf8.h"
#include "reports/compromise.h"
#include "reports/quote.h"
#include "reports/records.h"
#include "reports/tables.h"

#include <inttypes.h>
#include <stdio.h>

#define ENGINE "SGLang 0.5.18"

/* SGLang counts D, K and N as we do. It rewrites a chain's N, and its own benchmark keeps to these sizes. */
static bool is_allowed(dt_shape shape)
{
    return shape.depth + 1 <= shape.total && shape.total <= shape.top_k * shape.depth + 1;
}

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

/* We take a file in a model's folder for the model; SGLang needs the folder. */
static dt_path model_folder(const char *name)
{
    dt_path path;
    snprintf(path.text, sizeof path.text, "%s", name);
    char *slash = strrchr(path.text, '/');
    if (name[0] == '/' && slash > path.text && !dt_folder_exists(name) &&
        (ends_with(name, ".json") || ends_with(name, ".safetensors"))) {
        *slash = '\0';
    }
    return path;
}

static bool names_are_utf8(const dt_calibration *run)
{
    return dt_utf8_valid_bytes(dt_span_of(run->target)) == strlen(run->target) &&
           dt_utf8_valid_bytes(dt_span_of(run->draft)) == strlen(run->draft);
}

static void say_basis(dt_document *document, const dt_calibration *run, const dt_export_options *options,
                      const dt_compromise *compromise)
{
    const dt_solution *largest = &compromise->chosen[compromise->n_batches - 1];
    dt_document_say(document,
                    "For " ENGINE ", from draftune run %" PRId64 " at context %d and temperature %g.",
                    run->id, options->context, (double)options->temperature);
    if (compromise->shape.depth == 0) {
        dt_document_add(document, "Speculation is off: no tree that SGLang takes does better");
    } else {
        dt_document_add(document, "Shape %s is predicted to decode %.2fx as fast as the target alone",
                        dt_shape_format(compromise->shape).text, compromise->speedup);
    }
    if (compromise->n_batches == 1) {
        dt_document_say(document, " at batch %d.", largest->batch);
    } else {
        dt_document_say(
            document,
            ", as a geometric mean over %d batch sizes from %d to %d. SGLang drops its adaptive "
            "schedule for a STANDALONE draft, so this is the best single choice for them all; export "
            "with --batch to tune for one.",
            compromise->n_batches, compromise->chosen[0].batch, largest->batch);
    }
    dt_document_add(document, "The costs are draftune's own on ");
    dt_facts_add_hardware(document, &run->setup.target);
    dt_document_say(document, ", not SGLang's, so the gain and the best shape may differ there.");
}

static void say_warnings(dt_document *document, const dt_calibration *run, const dt_compromise *compromise)
{
    const dt_solution *largest = &compromise->chosen[compromise->n_batches - 1];
    const bool on = compromise->shape.depth > 0;
    dt_facts_say_caveats(document, run);
    if (run->min_request_speed > 0) {
        dt_document_say(document, "Batch %d %s the floor of %g tok/s for each request.", largest->batch,
                        largest->meets_floor ? "meets" : "misses", run->min_request_speed);
    }
    if (on && largest->fixed.speedup < 1) {
        dt_document_say(document, "At batch %d this shape is slower than no draft: %.2fx.", largest->batch,
                        largest->fixed.speedup);
    } else if (on && largest->fixed.end_to_end_speedup < 1) {
        dt_document_say(document, "At batch %d the draft's prefill makes this a net loss: %.2fx end to end.",
                        largest->batch, largest->fixed.end_to_end_speedup);
    }
    if (on && strcmp(run->setup.target.device, run->setup.draft.device) != 0) {
        dt_document_say(document,
                        "The draft was timed on %s and the target on %s; that placement is not exported.",
                        run->setup.draft.device, run->setup.target.device);
    }
    if (on) {
        dt_document_say(document,
                        "SGLang needs the same vocab_size in both models' configs, padding included.");
    }
    if (compromise->shape.top_k > 1) {
        dt_document_say(document, "A top-k above 1 needs an attention back end that takes trees, such as "
                                  "flashinfer, fa3 or triton.");
    }
    if (!names_are_utf8(run)) {
        dt_document_say(document,
                        "A model's path is not UTF-8, which YAML cannot hold; use the launch command.");
    }
}

typedef struct {
    dt_buffer *yaml;
    dt_buffer *flags; /* NULL when the command names the file instead */
} settings;

static void set_text(const settings *out, const char *key, const char *value)
{
    dt_buffer_printf(out->yaml, "%s: ", key);
    dt_quote_yaml(out->yaml, value);
    dt_buffer_puts(out->yaml, "\n");
    if (out->flags) {
        dt_buffer_printf(out->flags, " --%s ", key);
        dt_quote_shell(out->flags, value);
    }
}

static void set_number(const settings *out, const char *key, int32_t value)
{
    dt_buffer_printf(out->yaml, "%s: %d\n", key, value);
    if (out->flags) {
        dt_buffer_printf(out->flags, " --%s %d", key, value);
    }
}

static void write_settings(const dt_calibration *run, const char *path, const dt_compromise *compromise,
                           dt_export *export)
{
    /* SGLang reads a config only from a file with one of these endings. */
    const bool by_file = path && (ends_with(path, ".yaml") || ends_with(path, ".yml")) && names_are_utf8(run);
    const settings out = {&export->config, by_file ? NULL : &export->command};
    dt_buffer_puts(&export->command, "python3 -m sglang.launch_server");
    if (by_file) {
        dt_buffer_puts(&export->command, path[0] == '-' ? " --config ./" : " --config ");
        dt_quote_shell(&export->command, path);
    }
    set_text(&out, "model-path", model_folder(run->target).text);
    if (compromise->shape.depth > 0) {
        set_text(&out, "speculative-algorithm", "STANDALONE");
        set_text(&out, "speculative-draft-model-path", model_folder(run->draft).text);
        set_number(&out, "speculative-num-steps", compromise->shape.depth);
        set_number(&out, "speculative-eagle-topk", compromise->shape.top_k);
        set_number(&out, "speculative-num-draft-tokens", compromise->shape.total);
    }
    set_number(&out, "max-running-requests", compromise->chosen[compromise->n_batches - 1].batch);
}

static void write_export(const dt_calibration *run, const dt_export_options *options,
                         const dt_compromise *compromise, dt_export *export)
{
    dt_buffer text = {0};
    dt_document comments = {.out = &export->config, .markup = DT_MARKUP_COMMENT};
    dt_document notes = {.out = &text, .markup = DT_MARKUP_LINES};
    say_basis(&comments, run, options, compromise);
    say_warnings(&comments, run, compromise);
    dt_document_heading(&comments, "Each batch size's own best shape under SGLang's rules:");
    dt_tables_group(&comments,
                    &(dt_group){.solutions = compromise->best, .n_solutions = compromise->n_batches}, false);
    write_settings(run, options->path, compromise, export);

    say_basis(&notes, run, options, compromise);
    say_warnings(&notes, run, compromise);
    export->summary = dt_records_merge(
        dt_records_shape(compromise->shape),
        json_pack("{ss so so so so}", "engine", ENGINE, "speedup", dt_quote_number(compromise->speedup),
                  "notes", dt_document_take_json(&notes), "plan",
                  dt_records_plan(compromise->chosen, compromise->n_batches), "best_by_batch",
                  dt_records_plan(compromise->best, compromise->n_batches)));
}

dt_status dt_sglang_export(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                           dt_error *error)
{
    dt_compromise compromise = {0};
    dt_status status = dt_compromise_solve(run, options, DT_NOISE_NONE, is_allowed, &compromise, error);
    if (status == DT_OK) {
        write_export(run, options, &compromise, export);
    }
    dt_compromise_free(&compromise);
    return status;
}

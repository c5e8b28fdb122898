#include "engine/text/stages.h"

#include "engine/base/size.h"
#include "engine/text/tokenizer_file.h"

#include <stdlib.h>
#include <utf8proc.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

enum { MAX_MARK_RUN = 1000, MAX_INSERT_BYTES = 16, MAX_PIECE_BYTES = 4 * DT_MAX_TEXT_BYTES };

typedef enum { NFC, PREPEND, ENSURE_PREFIX, REPLACE, MAP_BYTES, SPLIT } stage_kind;
typedef enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } split_behavior;

typedef struct {
    stage_kind kind;
    dt_span pattern;
    dt_span insert;
    bool only_first;
    pcre2_code *regex; /* NULL when `pattern` is literal */
    split_behavior behavior;
    bool invert;
} stage;

struct dt_stages {
    stage list[DT_MAX_STAGES];
    int n_stages;
};

typedef struct {
    const dt_stages *stages;
    dt_stages_scratch *scratch;
    dt_piece_sink sink;
    dt_error *error;
} run;

/* A split under way: text[start, end) is the piece that the next segment may still join. */
typedef struct {
    int index;
    dt_span text;
    bool is_first;
    size_t start;
    size_t end;
    bool ends_in_match;
} splitter;

/* Printable Latin-1 stands for itself; the other 68 bytes take U+0100 onward, in order. */
static int32_t byte_level_code(uint8_t byte)
{
    return byte <= 32 ? 256 + byte : byte >= 127 && byte <= 160 ? 162 + byte : byte == 173 ? 323 : byte;
}

int32_t dt_byte_level_byte(int32_t code)
{
    uint8_t byte = (uint8_t)(code <= 288 ? code : code == 323 ? 173 : code - 162);
    return byte_level_code(byte) == code ? byte : -1;
}

/* Rewrites an Oniguruma pattern for PCRE2, whose \s also takes U+180E. False for the class syntax and escapes
 * that PCRE2 would read another way. */
static bool translate_pattern(dt_span pattern, dt_buffer *out)
{
    bool in_class = false;
    for (size_t at = 0; at < pattern.n_bytes; at++) {
        dt_span unit = dt_span_cut(pattern, at, DT_MIN(at + 2, pattern.n_bytes));
        if (dt_span_among(unit, "\\h \\H") || (in_class && (*unit.data == '[' || dt_span_is(unit, "&&")))) {
            return false;
        }
        if (*unit.data == '\\') {
            at++;
        } else {
            unit.n_bytes = 1;
            in_class = *unit.data == '[' || (in_class && *unit.data != ']');
        }
        if (dt_span_is(unit, "\\s")) {
            dt_buffer_puts(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        } else if (dt_span_is(unit, "\\S") && !in_class) {
            dt_buffer_puts(out, "[^" WHITE_SPACE "]");
        } else {
            dt_span_append(out, unit);
        }
    }
    return true;
}

static dt_status add_stage(dt_stages *stages, stage added, dt_error *error)
{
    if (stages->n_stages == DT_MAX_STAGES || added.insert.n_bytes > MAX_INSERT_BYTES) {
        return DT_FAIL(
            error, DT_ERR_INPUT,
            "a normalizer or pre_tokenizer is past the limit of %d stages that insert %d bytes each",
            DT_MAX_STAGES, MAX_INSERT_BYTES);
    }
    stages->list[stages->n_stages++] = added;
    return DT_OK;
}

static dt_status add_regex_split(dt_stages *stages, stage split, dt_error *error)
{
    DT_TRY(add_stage(stages, split, error));
    dt_buffer source = {0};
    PCRE2_UCHAR cause[120] = "nested classes, && and \\h are unsupported";
    pcre2_code *regex = NULL;
    if (translate_pattern(split.pattern, &source) && !source.failed) {
        int code;
        PCRE2_SIZE offset;
        regex = pcre2_compile((PCRE2_SPTR)dt_buffer_text(&source), source.n_bytes,
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &code,
                              &offset, NULL);
        pcre2_get_error_message(code, cause, sizeof cause);
    }
    dt_status status = dt_buffer_status(&source, error);
    dt_buffer_free(&source);
    DT_TRY(status);
    if (!regex) {
        return DT_FAIL(error, DT_ERR_INPUT, "cannot use the Split pattern %.*s: %s",
                       DT_SPAN_QUOTE(split.pattern), (const char *)cause);
    }
    /* Where there is no JIT, matching falls back on the interpreter. */
    pcre2_jit_compile(regex, PCRE2_JIT_COMPLETE);
    stages->list[stages->n_stages - 1].regex = regex;
    return DT_OK;
}

static dt_status add_normalizer(void *stages, const json_t *part, dt_error *error)
{
    dt_span pattern = dt_part_text(json_object_get(part, "pattern"), "String");
    if (dt_part_is(part, "NFC")) {
        return add_stage(stages, (stage){.kind = NFC}, error);
    }
    if (dt_part_is(part, "Prepend")) {
        return add_stage(stages, (stage){.kind = PREPEND, .insert = dt_part_text(part, "prepend")}, error);
    }
    if (dt_part_is(part, "Replace") && pattern.n_bytes > 0) {
        stage replace = {.kind = REPLACE, .pattern = pattern, .insert = dt_part_text(part, "content")};
        return add_stage(stages, replace, error);
    }
    return dt_part_refuse(part, "normalizer", "NFC, Prepend, Replace of a String, or a Sequence", error);
}

static bool is_off(const json_t *part, const char *key)
{
    return json_object_get(part, key) == json_false();
}

static dt_status add_byte_level(dt_stages *stages, const json_t *part, dt_error *error)
{
    if (dt_part_flag(part, "add_prefix_space")) {
        DT_TRY(add_stage(stages, (stage){.kind = ENSURE_PREFIX, .insert = dt_span_of(" ")}, error));
    }
    if (!is_off(part, "use_regex")) {
        DT_TRY(add_regex_split(stages, (stage){.kind = SPLIT, .pattern = dt_span_of(GPT2_PATTERN)}, error));
    }
    return add_stage(stages, (stage){.kind = MAP_BYTES}, error);
}

bool dt_metaspace_prepends(const json_t *part)
{
    return !is_off(part, "add_prefix_space") && !dt_span_is(dt_part_text(part, "prepend_scheme"), "never");
}

static dt_status add_metaspace(dt_stages *stages, const json_t *part, dt_span marker, dt_error *error)
{
    DT_TRY(add_stage(stages, (stage){.kind = REPLACE, .pattern = dt_span_of(" "), .insert = marker}, error));
    if (dt_metaspace_prepends(part)) {
        bool only_first = dt_span_is(dt_part_text(part, "prepend_scheme"), "first");
        stage prefix = {.kind = ENSURE_PREFIX, .insert = marker, .only_first = only_first};
        DT_TRY(add_stage(stages, prefix, error));
    }
    stage split = {.kind = SPLIT, .pattern = marker, .behavior = MERGED_WITH_NEXT};
    return is_off(part, "split") ? DT_OK : add_stage(stages, split, error);
}

static dt_status add_split(dt_stages *stages, const json_t *part, dt_error *error)
{
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                        "Contiguous"};
    dt_span literal = dt_part_text(json_object_get(part, "pattern"), "String");
    dt_span regex = dt_part_text(json_object_get(part, "pattern"), "Regex");
    for (split_behavior behavior = ISOLATED; behavior <= CONTIGUOUS; behavior++) {
        if (dt_span_is(dt_part_text(part, "behavior"), names[behavior]) &&
            literal.n_bytes + regex.n_bytes > 0) {
            stage split = {.kind = SPLIT, .behavior = behavior, .invert = dt_part_flag(part, "invert")};
            split.pattern = regex.n_bytes > 0 ? regex : literal;
            return regex.n_bytes > 0 ? add_regex_split(stages, split, error)
                                     : add_stage(stages, split, error);
        }
    }
    return dt_part_refuse(part, "pre_tokenizer", "a Split with a pattern and a known behavior", error);
}

static dt_status add_pre_tokenizer(void *stages, const json_t *part, dt_error *error)
{
    dt_span marker = dt_part_text(part, "replacement");
    if (dt_part_is(part, "ByteLevel")) {
        return add_byte_level(stages, part, error);
    }
    if (dt_part_is(part, "Split")) {
        return add_split(stages, part, error);
    }
    if (dt_part_is(part, "Digits")) {
        dt_span pattern = dt_span_of(dt_part_flag(part, "individual_digits") ? "\\p{N}" : "\\p{N}+");
        return add_regex_split(stages, (stage){.kind = SPLIT, .pattern = pattern}, error);
    }
    if (dt_part_is(part, "Metaspace") && marker.n_bytes > 0) {
        return add_metaspace(stages, part, marker, error);
    }
    return dt_part_refuse(part, "pre_tokenizer", "ByteLevel, Split, Digits, Metaspace or a Sequence", error);
}

dt_status dt_stages_create_normalizer(const json_t *part, dt_stages **stages, dt_error *error)
{
    *stages = DT_NEW(dt_stages, 1);
    DT_TRY(*stages ? DT_OK : DT_FAIL_MEMORY(error));
    return dt_part_walk(part, "normalizers", add_normalizer, *stages, error);
}

dt_status dt_stages_create_pre_tokenizer(const json_t *part, dt_stages **stages, dt_error *error)
{
    *stages = DT_NEW(dt_stages, 1);
    DT_TRY(*stages ? DT_OK : DT_FAIL_MEMORY(error));
    return dt_part_walk(part, "pretokenizers", add_pre_tokenizer, *stages, error);
}

void dt_stages_destroy(dt_stages *stages)
{
    for (int index = 0; stages && index < stages->n_stages; index++) {
        pcre2_code_free(stages->list[index].regex);
    }
    free(stages);
}

void dt_stages_scratch_free(dt_stages_scratch *scratch)
{
    for (int index = 0; index < DT_MAX_STAGES; index++) {
        dt_buffer_free(&scratch->rewritten[index]);
    }
    pcre2_match_data_free(scratch->match);
    scratch->match = NULL;
}

static dt_status compose(dt_span text, dt_buffer *out, dt_error *error)
{
    /* Nothing below U+0300 changes. utf8proc sorts a run of marks in quadratic time, so runs are bounded. */
    bool may_change = false;
    int n_marks = 0;
    for (size_t at = 0; at < text.n_bytes;) {
        int32_t code = dt_utf8_next(text, &at);
        utf8proc_category_t category = code < 0x300 ? UTF8PROC_CATEGORY_LL : utf8proc_category(code);
        may_change = may_change || code >= 0x300;
        n_marks = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? n_marks + 1 : 0;
        if (n_marks > MAX_MARK_RUN) {
            return DT_FAIL(error, DT_ERR_INPUT, "the text has over %d combining marks in a row; remove them",
                           MAX_MARK_RUN);
        }
    }
    if (!may_change) {
        dt_span_append(out, text);
        return DT_OK;
    }
    uint8_t *composed;
    utf8proc_ssize_t n_bytes = utf8proc_map((const uint8_t *)text.data, (utf8proc_ssize_t)text.n_bytes,
                                            &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (n_bytes < 0) {
        return DT_FAIL_MEMORY(error);
    }
    dt_buffer_append(out, composed, (size_t)n_bytes);
    free(composed);
    return DT_OK;
}

static void map_bytes(dt_span text, dt_buffer *out)
{
    uint8_t block[256];
    size_t n_bytes = 0;
    for (size_t at = 0; at < text.n_bytes; at++) {
        n_bytes += (size_t)utf8proc_encode_char(byte_level_code((uint8_t)text.data[at]), block + n_bytes);
        if (n_bytes + 4 > sizeof block || at + 1 == text.n_bytes) {
            dt_buffer_append(out, block, n_bytes);
            n_bytes = 0;
        }
    }
}

static dt_status rewrite(const stage *step, dt_span text, bool is_first, dt_buffer *out, dt_error *error)
{
    dt_buffer_truncate(out, 0);
    if (step->kind == NFC) {
        DT_TRY(compose(text, out, error));
    } else if (step->kind == REPLACE) {
        dt_span_replace(text, step->pattern, step->insert, out);
    } else if (step->kind == MAP_BYTES) {
        map_bytes(text, out);
    } else {
        if (step->kind == PREPEND ||
            ((is_first || !step->only_first) && !dt_span_starts(text, step->insert))) {
            dt_span_append(out, step->insert);
        }
        dt_span_append(out, text);
    }
    if (out->n_bytes > MAX_PIECE_BYTES) {
        return DT_FAIL(error, DT_ERR_INPUT, "the tokenizer grows the text past %d bytes; shorten it",
                       MAX_PIECE_BYTES);
    }
    return dt_buffer_status(out, error);
}

static dt_status run_from(const run *job, int index, dt_span text, bool is_first);

/* Finds the first match at or after `from`. Both bounds are the text's length when there is none. */
static dt_status find_match(const run *job, const stage *step, dt_span text, size_t from, size_t bounds[2])
{
    if (!step->regex) {
        bounds[0] = dt_span_find(text, from, step->pattern);
        bounds[1] = DT_MIN(bounds[0] + step->pattern.n_bytes, text.n_bytes);
        return DT_OK;
    }
    if (!job->scratch->match) {
        job->scratch->match = pcre2_match_data_create(1, NULL);
    }
    pcre2_match_data *match = job->scratch->match;
    if (!match) {
        return DT_FAIL_MEMORY(job->error);
    }
    int code =
        pcre2_match(step->regex, (PCRE2_SPTR)text.data, text.n_bytes, from, PCRE2_NO_UTF_CHECK, match, NULL);
    if (code < PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR cause[120];
        pcre2_get_error_message(code, cause, sizeof cause);
        return DT_FAIL(job->error, DT_ERR_INPUT,
                       "the tokenizer's pattern gave up on the text (%s); shorten it", (const char *)cause);
    }
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(match);
    bounds[0] = code < 0 ? text.n_bytes : found[0];
    bounds[1] = code < 0 ? text.n_bytes : found[1];
    return DT_OK;
}

static dt_status emit_piece(const run *job, splitter *split)
{
    size_t start = split->start;
    split->start = split->end;
    if (split->ends_in_match && job->stages->list[split->index].behavior == REMOVED) {
        return DT_OK;
    }
    return run_from(job, split->index + 1, dt_span_cut(split->text, start, split->end),
                    split->is_first && start == 0);
}

/* Takes the match, or the gap between matches, that runs up to `end`. */
static dt_status add_segment(const run *job, splitter *split, size_t end, bool is_match)
{
    if (end == split->end) {
        return DT_OK;
    }
    split_behavior behavior = job->stages->list[split->index].behavior;
    bool joins = is_match == split->ends_in_match
                     ? behavior == CONTIGUOUS
                     : behavior == (is_match ? MERGED_WITH_PREVIOUS : MERGED_WITH_NEXT);
    if (!joins) {
        DT_TRY(emit_piece(job, split));
    }
    split->end = end;
    split->ends_in_match = is_match;
    return DT_OK;
}

static dt_status run_split(const run *job, int index, dt_span text, bool is_first)
{
    const stage *step = &job->stages->list[index];
    splitter split = {.index = index, .text = text, .is_first = is_first};
    for (size_t from = 0; from < text.n_bytes;) {
        size_t bounds[2];
        DT_TRY(find_match(job, step, text, from, bounds));
        DT_TRY(add_segment(job, &split, bounds[0], step->invert));
        DT_TRY(add_segment(job, &split, bounds[1], !step->invert));
        from = bounds[1];
        if (bounds[0] == from && from < text.n_bytes) {
            dt_utf8_next(text, &from);
        }
    }
    DT_TRY(add_segment(job, &split, text.n_bytes, step->invert));
    return emit_piece(job, &split);
}

static dt_status run_from(const run *job, int index, dt_span text, bool is_first)
{
    if (text.n_bytes == 0) {
        return DT_OK;
    }
    if (index == job->stages->n_stages) {
        return job->sink.take(job->sink.context, text, is_first, job->error);
    }
    if (job->stages->list[index].kind == SPLIT) {
        return run_split(job, index, text, is_first);
    }
    dt_buffer *out = &job->scratch->rewritten[index];
    DT_TRY(rewrite(&job->stages->list[index], text, is_first, out, job->error));
    return run_from(job, index + 1, dt_span_of_buffer(out), is_first);
}

dt_status dt_stages_run(const dt_stages *stages, dt_span text, bool is_first, dt_stages_scratch *scratch,
                        dt_piece_sink sink, dt_error *error)
{
    return run_from(&(run){stages, scratch, sink, error}, 0, text, is_first);
}

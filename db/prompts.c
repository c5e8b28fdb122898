/* One prompt of a trace as a row of blobs, and the checks that make its arrays safe to replay. */
#include "db/store.h"

#include "engine/base/size.h"

#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are stored as they lie in memory");
_Static_assert(DT_MAX_TOP_K <= 32, "a node's expanded children are one word of bits");

/* A position has the root's expansion, then at each level at most the frontiers of every top-k. */
#define MOST_EXPANSIONS(depth, top_k) (1 + ((depth)-1) * (top_k) * ((top_k) + 1) / 2)

typedef struct {
    const dt_trace *trace;
    int32_t index, n_prompt, n_positions;
    dt_blob starts, nodes, hits, log_probabilities;
} prompt_row;

/* What the checks know of each expansion of a position. */
typedef struct {
    int32_t depth;
    uint32_t expanded_children;
} expansion;

/* Returns the rule that the position breaks, or NULL. */
static const char *find_fault(const prompt_row *row, int32_t position, expansion *seen)
{
    const dt_shape limits = row->trace->limits;
    const int32_t *starts = row->starts.bytes;
    const int32_t *nodes = (const int32_t *)row->nodes.bytes + starts[position];
    const int8_t *hits = (const int8_t *)row->hits.bytes + starts[position];
    if (nodes[0] != 0) {
        return "the first expansion is not the root's";
    }
    for (int32_t at = 0; at < starts[position + 1] - starts[position]; at++) {
        seen[at] = (expansion){0};
        if (at > 0) {
            if (nodes[at] < 1 || nodes[at] > at * limits.top_k) {
                return "a node is not the child of an earlier expansion";
            }
            expansion *parent = &seen[(nodes[at] - 1) / limits.top_k];
            const uint32_t child = 1U << (nodes[at] - 1) % limits.top_k;
            if (parent->expanded_children & child) {
                return "a node is expanded twice";
            }
            parent->expanded_children |= child;
            seen[at].depth = parent->depth + 1;
        }
        if (seen[at].depth >= limits.depth) {
            return "the tree is deeper than the trace's limit";
        }
        if (hits[at] < DT_HIT_UNKNOWN || hits[at] >= limits.top_k) {
            return "a hit is not a rank below top-k";
        }
        if (hits[at] >= 0 && position + seen[at].depth >= row->n_positions) {
            return "a hit lies past the end of the text";
        }
    }
    return NULL;
}

static bool sizes_agree(const prompt_row *row)
{
    const dt_shape limits = row->trace->limits;
    const int32_t *starts = row->starts.bytes;
    if (row->starts.n_bytes != ((size_t)row->n_positions + 1) * sizeof(int32_t) || starts[0] != 0) {
        return false;
    }
    for (int32_t at = 0; at < row->n_positions; at++) {
        if (starts[at + 1] <= starts[at] ||
            starts[at + 1] - starts[at] > MOST_EXPANSIONS(limits.depth, limits.top_k)) {
            return false;
        }
    }
    const size_t n_expansions = (size_t)starts[row->n_positions];
    return row->nodes.n_bytes == n_expansions * sizeof(int32_t) && row->hits.n_bytes == n_expansions &&
           row->log_probabilities.n_bytes == n_expansions * (size_t)limits.top_k * sizeof(float);
}

static dt_status check_row(const void *item, dt_error *error)
{
    const prompt_row *row = item;
    if (row->n_positions > row->trace->max_tokens) {
        return DT_FAIL(error, DT_ERR_INPUT, "prompt %d has %d positions, past the trace's %d tokens",
                       row->index, row->n_positions, row->trace->max_tokens);
    }
    if (!sizes_agree(row)) {
        return DT_FAIL(error, DT_ERR_INPUT,
                       "the starts of prompt %d do not fit its arrays and the trace's limits", row->index);
    }
    const float *scores = row->log_probabilities.bytes;
    for (size_t at = 0; at < row->log_probabilities.n_bytes / sizeof(float); at++) {
        if (!(scores[at] <= 0)) {
            return DT_FAIL(error, DT_ERR_INPUT, "prompt %d has a log-probability of %g, expected at most 0",
                           row->index, (double)scores[at]);
        }
    }
    expansion *seen = DT_NEW(expansion, MOST_EXPANSIONS(row->trace->limits.depth, row->trace->limits.top_k));
    dt_status status = seen ? DT_OK : DT_FAIL_MEMORY(error);
    for (int32_t position = 0; status == DT_OK && position < row->n_positions; position++) {
        const char *fault = find_fault(row, position, seen);
        if (fault) {
            status =
                DT_FAIL(error, DT_ERR_INPUT, "at position %d of prompt %d, %s", position, row->index, fault);
        }
    }
    free(seen);
    return status;
}

#define DT_ROW prompt_row
static const dt_column columns[] = {
    DT_NUMBER("number", INT32, index, 0, DT_MAX_STORED_COUNT),
    DT_NUMBER("n_prompt", INT32, n_prompt, 0, DT_MAX_STORED_COUNT),
    DT_NUMBER("n_positions", INT32, n_positions, 0, DT_MAX_STORED_COUNT),
    DT_VALUE("starts", BLOB, starts),
    DT_VALUE("nodes", BLOB, nodes),
    DT_VALUE("hits", BLOB, hits),
    DT_VALUE("log_probabilities", BLOB, log_probabilities),
    {0},
};
static const dt_record record = {"prompts", sizeof(prompt_row), columns, check_row};

int64_t dt_store_add_prompt(dt_db *db, int64_t id, const dt_trace *trace, const dt_prompt_trace *prompt)
{
    int32_t no_starts = 0;
    int32_t *starts = prompt->n_positions > 0 ? prompt->starts : &no_starts;
    const size_t n_positions = (size_t)DT_MAX(prompt->n_positions, 0);
    const size_t n_expansions = (size_t)DT_MAX(starts[n_positions], 0);
    const prompt_row row = {
        .trace = trace,
        .index = prompt->index,
        .n_prompt = prompt->n_prompt,
        .n_positions = prompt->n_positions,
        .starts = {starts, (n_positions + 1) * sizeof(int32_t)},
        .nodes = {prompt->nodes, n_expansions * sizeof(int32_t)},
        .hits = {prompt->hits, n_expansions},
        .log_probabilities = {prompt->log_probabilities,
                              n_expansions * (size_t)trace->limits.top_k * sizeof(float)},
    };
    return dt_sql_run(
        db, DT_QUERY("INSERT INTO prompts (trace, @) VALUES (?1, #) RETURNING id", {id}, &record, &row));
}

void dt_store_load_prompt(dt_db *db, int64_t row, dt_trace *trace)
{
    prompt_row found = {.trace = trace};
    dt_sql_read(db, DT_QUERY("SELECT @ FROM prompts WHERE id = ?1 AND trace = ?2", {row, trace->id}, &record),
                &found);
    dt_prompt_trace prompt = {
        .index = found.index,
        .n_prompt = found.n_prompt,
        .n_positions = found.n_positions,
        .starts = found.starts.bytes,
        .nodes = found.nodes.bytes,
        .hits = found.hits.bytes,
        .log_probabilities = found.log_probabilities.bytes,
    };
    dt_error error;
    if (db->status != DT_OK) {
        dt_prompt_trace_free(&prompt);
    } else if (dt_trace_add(trace, &prompt, &error) != DT_OK) {
        dt_sql_fail_memory(db);
    }
}

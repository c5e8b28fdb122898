/* Tree attention over the paged cache.
 *
 * A score does not depend on its slot, so scores are computed slot by slot for many queries at once. Each
 * query then moves its tail's scores to their positions, and everything after that is summed in position
 * order. Positions that only other queries see get a weight of exactly zero, which changes no sum. */
#include "engine/backend/cpu/kernels/isa.h"

_Static_assert((int)DT_MAX_HEAD_DIM <= (int)DT_STRIP, "a query must fit one strip");
_Static_assert((int)DT_PAGE_SLOTS == (int)DT_HALF_PANEL, "a page of keys is half a panel");

/* Queries of one sequence that read the same KV head. */
typedef struct {
    const dt_attention *attention;
    const int32_t *pages;
    int32_t kv_head, n_queries;
    int32_t first_slot;   /* the lowest that any query sees, rounded down to a panel */
    int32_t end_prefix;   /* past the last slot that any query sees outside its tail */
    int32_t end_position; /* past every position, rounded up to a panel */
    int32_t end_slot;
    float *scores;
    const dt_row *rows[DT_BLOCK_QUERIES];
    float totals[DT_BLOCK_QUERIES];
    float tail_weights[DT_BLOCK_QUERIES][DT_MAX_TAIL];
    _Alignas(64) float vectors[DT_BLOCK_QUERIES][DT_PITCH]; /* the queries, and later their outputs */
} query_block;

static float *head_in_row(const dt_attention *attention, int32_t row, int32_t head)
{
    size_t n_heads = (size_t)attention->n_heads + 2 * (size_t)attention->kv.n_kv_heads;
    return attention->qkv + ((size_t)row * n_heads + (size_t)head) * (size_t)attention->kv.head_dim;
}

static void norm_and_rotate(const dt_attention *attention, int32_t position, const float *norm, float *head)
{
    const int32_t half = attention->kv.head_dim / 2;
    if (norm) {
        float scale = dt_norm_scale(head, 2 * half, attention->norm_epsilon);
        for (int32_t at = 0; at < 2 * half; at++) {
            head[at] = head[at] * scale * norm[at];
        }
    }
    const float *cosines = attention->rope + (size_t)position * 2 * (size_t)half;
    const float *sines = cosines + half;
    for (int32_t at = 0; at < half; at++) {
        float low = head[at];
        float high = head[at + half];
        head[at] = low * cosines[at] - high * sines[at];
        head[at + half] = high * cosines[at] + low * sines[at];
    }
}

DT_INLINE void store_slot(dt_dtype dtype, char *head, size_t index, size_t head_dim, const float *key,
                          const float *value)
{
    for (size_t at = 0; at < head_dim; at++) {
        dt_dtype_store(dtype, head, at * DT_PAGE_SLOTS + index, key[at]);
    }
    for (size_t at = 0; at < head_dim; at++) {
        dt_dtype_store(dtype, head, (DT_PAGE_SLOTS + index) * head_dim + at, value[at]);
    }
}

void DT_KERNEL(store_head)(const dt_attention *attention, int32_t row, int32_t kv_head)
{
    const dt_kv *kv = &attention->kv;
    const dt_row *place = &attention->rows[row];
    const int32_t group = attention->n_heads / kv->n_kv_heads;
    for (int32_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
        norm_and_rotate(attention, place->position, attention->query_norm, head_in_row(attention, row, head));
    }
    float *key = head_in_row(attention, row, attention->n_heads + kv_head);
    norm_and_rotate(attention, place->position, attention->key_norm, key);

    const float *value = head_in_row(attention, row, attention->n_heads + kv->n_kv_heads + kv_head);
    int32_t page = attention->pages[place->first_page + place->slot / DT_PAGE_SLOTS];
    char *head = dt_kv_head(kv, attention->layer, page, kv_head);
    size_t index = (size_t)(place->slot % DT_PAGE_SLOTS);
    if (kv->dtype == DT_BF16) {
        store_slot(DT_BF16, head, index, (size_t)kv->head_dim, key, value);
    } else {
        store_slot(kv->dtype, head, index, (size_t)kv->head_dim, key, value);
    }
}

static int32_t first_visible(const dt_attention *attention, const dt_row *row)
{
    return attention->window ? DT_MAX(row->position + 1 - attention->window, 0) : 0;
}

/* The keys of the page that holds `slot`, or of the block's last page for slots past it. */
static const char *page_keys(const query_block *block, int32_t slot)
{
    int32_t page = block->pages[DT_MIN(slot, block->end_slot - 1) / DT_PAGE_SLOTS];
    return dt_kv_head(&block->attention->kv, block->attention->layer, page, block->kv_head);
}

static const char *slot_values(const query_block *block, int32_t slot)
{
    const dt_kv *kv = &block->attention->kv;
    return page_keys(block, slot) +
           (size_t)(DT_PAGE_SLOTS + slot % DT_PAGE_SLOTS) * (size_t)kv->head_dim * dt_dtype_bytes(kv->dtype);
}

static float *score_at(const query_block *block, int32_t query, int32_t position)
{
    return block->scores + dt_strip_index(block->n_queries, query, position);
}

static void score_slots(query_block *block)
{
    const dt_kv *kv = &block->attention->kv;
    dt_product product = {
        .format = (dt_cell_format)kv->dtype,
        .n_rows = block->n_queries,
        .n_steps = kv->head_dim,
        .n_halves = 2,
        .inputs = block->vectors[0],
        .step_bytes = DT_PAGE_SLOTS * dt_dtype_bytes(kv->dtype),
        .sum_stride = DT_PITCH,
        .fresh = true,
    };
    for (int32_t slot = block->first_slot; slot < block->end_slot; slot += DT_PANEL) {
        for (int32_t half = 0; half < 2; half++) {
            product.cells[half] = page_keys(block, slot + half * DT_PAGE_SLOTS);
            product.ahead[half] = page_keys(block, slot + half * DT_PAGE_SLOTS + DT_PANEL);
        }
        product.sums = score_at(block, 0, slot);
        DT_KERNEL(product)(&product);
    }
}

/* Turns one query's scores into weights, leaving its prefix's in the strips and its tail's apart. */
static void weigh_positions(query_block *block, int32_t query)
{
    const dt_row *row = block->rows[query];
    const int32_t *tail = block->attention->tails + row->first_tail;
    const int32_t n_prefix = row->position + 1 - row->n_tail;
    const int32_t first = first_visible(block->attention, row);
    const int32_t first_tail = DT_MAX(first - n_prefix, 0);
    float *tail_weights = block->tail_weights[query];

    for (int32_t at = first_tail; at < row->n_tail; at++) {
        tail_weights[at] = *score_at(block, query, tail[at]);
    }
    for (int32_t at = first_tail; at < row->n_tail; at++) {
        *score_at(block, query, n_prefix + at) = tail_weights[at];
    }
    for (int32_t position = block->first_slot; position < first; position++) {
        *score_at(block, query, position) = -INFINITY;
    }
    for (int32_t position = row->position + 1; position < block->end_position; position++) {
        *score_at(block, query, position) = -INFINITY;
    }

    dt_floats highest = dt_splat(-INFINITY);
    for (int32_t position = block->first_slot; position < block->end_position; position += DT_LANES) {
        highest = dt_max(dt_load(score_at(block, query, position)), highest);
    }
    const float peak = dt_max_lanes(highest);
    const float scale = 1.0F / sqrtf((float)block->attention->kv.head_dim);
    dt_floats total = {0};
    for (int32_t position = block->first_slot; position < block->end_position; position += DT_LANES) {
        float *scores = score_at(block, query, position);
        dt_floats weights = dt_exp((dt_load(scores) - peak) * scale);
        dt_store(scores, weights);
        total += weights;
    }
    block->totals[query] = dt_sum_lanes(total);

    for (int32_t at = first_tail; at < row->n_tail; at++) {
        tail_weights[at] = *score_at(block, query, n_prefix + at);
        *score_at(block, query, n_prefix + at) = 0;
    }
}

/* Adds the values in n_slots slots of one page to the outputs of n_queries queries. */
static void add_values(query_block *block, int32_t query, int32_t n_queries, const float *weights,
                       int32_t slot, int32_t n_slots)
{
    const dt_kv *kv = &block->attention->kv;
    const size_t element_bytes = dt_dtype_bytes(kv->dtype);
    const char *values = slot_values(block, slot);
    const char *next = n_slots > 1 ? slot_values(block, slot + 2 * DT_PAGE_SLOTS) : values;
    dt_product product = {
        .format = (dt_cell_format)kv->dtype,
        .n_rows = n_queries,
        .n_steps = n_slots,
        .n_halves = 2,
        .inputs = weights,
        .step_bytes = (size_t)kv->head_dim * element_bytes,
        .sum_stride = DT_PITCH,
    };
    for (int32_t at = 0; at < kv->head_dim; at += DT_PANEL) {
        product.cells[0] = values + (size_t)at * element_bytes;
        product.cells[1] =
            values + (size_t)(DT_MIN(at + DT_PANEL, kv->head_dim) - DT_HALF_PANEL) * element_bytes;
        product.sums = &block->vectors[query][at];
        product.ahead[0] = next + (product.cells[0] - values);
        product.ahead[1] = next + (product.cells[1] - values);
        DT_KERNEL(product)(&product);
    }
}

static void mix_values(query_block *block)
{
    const size_t vector_bytes = (size_t)DT_ROUND_UP(block->attention->kv.head_dim, DT_PANEL) * sizeof(float);
    for (int32_t query = 0; query < block->n_queries; query++) {
        memset(block->vectors[query], 0, vector_bytes);
    }
    for (int32_t slot = block->first_slot; slot < block->end_prefix; slot += DT_PAGE_SLOTS) {
        int32_t n_slots = DT_MIN(DT_PAGE_SLOTS, block->end_prefix - slot);
        add_values(block, 0, block->n_queries, score_at(block, 0, slot), slot, n_slots);
    }
    for (int32_t query = 0; query < block->n_queries; query++) {
        const dt_row *row = block->rows[query];
        int32_t n_seen = DT_MIN(row->n_tail, row->position + 1 - first_visible(block->attention, row));
        for (int32_t at = row->n_tail - n_seen; at < row->n_tail; at++) {
            int32_t slot = block->attention->tails[row->first_tail + at];
            add_values(block, query, 1, &block->tail_weights[query][at], slot, 1);
        }
    }
}

static void find_extent(query_block *block)
{
    block->first_slot = INT32_MAX;
    block->end_prefix = block->end_position = block->end_slot = 0;
    for (int32_t query = 0; query < block->n_queries; query++) {
        const dt_row *row = block->rows[query];
        int32_t n_prefix = row->position + 1 - row->n_tail;
        int32_t first = DT_MIN(first_visible(block->attention, row), n_prefix);
        block->first_slot = DT_MIN(block->first_slot, first / DT_PANEL * DT_PANEL);
        block->end_prefix = DT_MAX(block->end_prefix, n_prefix);
        block->end_position = DT_MAX(block->end_position, DT_ROUND_UP(row->position + 1, DT_PANEL));
        block->end_slot = DT_MAX(block->end_slot, n_prefix);
        for (int32_t at = 0; at < row->n_tail; at++) {
            block->end_slot = DT_MAX(block->end_slot, block->attention->tails[row->first_tail + at] + 1);
        }
    }
}

void DT_KERNEL(attend)(const dt_attention *attention, int32_t first_row, int32_t n_rows, int32_t kv_head,
                       float *scores)
{
    const int32_t group = attention->n_heads / attention->kv.n_kv_heads;
    const size_t head_dim = (size_t)attention->kv.head_dim;
    query_block block;
    block.attention = attention;
    block.pages = attention->pages + attention->rows[first_row].first_page;
    block.kv_head = kv_head;
    block.scores = scores;

    for (int32_t first = 0; first < n_rows * group; first += DT_BLOCK_QUERIES) {
        float *outputs[DT_BLOCK_QUERIES];
        const int32_t n_queries = DT_MIN(DT_BLOCK_QUERIES, n_rows * group - first);
        block.n_queries = n_queries;
        for (int32_t query = 0; query < n_queries; query++) {
            int32_t row = first_row + (first + query) / group;
            int32_t head = kv_head * group + (first + query) % group;
            block.rows[query] = &attention->rows[row];
            memcpy(block.vectors[query], head_in_row(attention, row, head), head_dim * sizeof(float));
            outputs[query] =
                attention->out + ((size_t)row * (size_t)attention->n_heads + (size_t)head) * head_dim;
        }
        find_extent(&block);
        score_slots(&block);
        for (int32_t query = 0; query < n_queries; query++) {
            weigh_positions(&block, query);
        }
        mix_values(&block);
        for (int32_t query = 0; query < n_queries; query++) {
            for (size_t at = 0; at < head_dim; at += DT_LANES) {
                dt_store(outputs[query] + at, dt_load(&block.vectors[query][at]) / block.totals[query]);
            }
        }
    }
}

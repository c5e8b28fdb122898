#include "engine/draft/small_model.h"

#include "engine/base/size.h"

#include <stdlib.h>

typedef struct {
    dt_draft base;
    dt_runner *runner;
    int32_t n_tokens, max_nodes;
    int32_t *asked; /* [n_slots, max_nodes]: the caller's number for each of the runner's nodes */
} small_model;

static int32_t *asked_in(const small_model *draft, int32_t slot)
{
    return draft->asked + (size_t)slot * (size_t)draft->max_nodes;
}

/* This round's nodes were written over the first places, so the first match is never a stale one. */
static int32_t runner_node(const small_model *draft, int32_t slot, int32_t node)
{
    if (node == 0) {
        return DT_AFTER_TEXT;
    }
    int32_t found = 0;
    while (asked_in(draft, slot)[found] != node) {
        found++;
    }
    return found;
}

static void destroy(dt_draft *base)
{
    small_model *draft = (small_model *)base;
    dt_runner_destroy(draft->runner);
    free(draft->asked);
    free(draft);
}

static dt_status prefill(dt_draft *base, int32_t slot, const int32_t *prompt, int32_t n_tokens,
                         dt_error *error)
{
    dt_runner *runner = ((small_model *)base)->runner;
    dt_runner_begin(runner, &(dt_readout){.kind = DT_READ_SAMPLE});
    dt_runner_add_text(runner, slot, prompt, n_tokens, NULL);
    DT_TRY(dt_runner_end(runner, error));
    dt_runner_publish(runner, slot, prompt, n_tokens);
    return DT_OK;
}

static dt_status propose(dt_draft *base, const dt_query *queries, int32_t n_queries, int32_t k,
                         dt_candidate *children, dt_error *error)
{
    small_model *draft = (small_model *)base;
    dt_runner_begin(draft->runner, &(dt_readout){DT_READ_TOP_K, draft->n_tokens, k, children});
    for (const dt_query *query = queries; query < queries + n_queries; query++) {
        if (query->node == 0) {
            dt_runner_add_text(draft->runner, query->slot, query->text, query->n_text, &query->choice);
        } else {
            int32_t parent = runner_node(draft, query->slot, query->parent);
            int32_t node =
                dt_runner_add_node(draft->runner, query->slot, query->token, parent, &query->choice);
            asked_in(draft, query->slot)[node] = query->node;
        }
    }
    return dt_runner_end(draft->runner, error);
}

static void accept(dt_draft *base, int32_t slot, const int32_t *nodes, int32_t n_nodes)
{
    small_model *draft = (small_model *)base;
    int32_t path[DT_MAX_TAIL];
    for (int32_t at = 0; at < n_nodes; at++) {
        path[at] = runner_node(draft, slot, nodes[at]);
    }
    dt_runner_accept(draft->runner, slot, path, n_nodes);
}

static void seek(dt_draft *base, int32_t slot, int32_t length)
{
    dt_runner_seek(((small_model *)base)->runner, slot, length);
}

static dt_status make_up(dt_draft *base, dt_error *error)
{
    return dt_runner_make_up_cache(((small_model *)base)->runner, error);
}

static const dt_draft_ops ops = {destroy, prefill, propose, accept, seek, make_up};

dt_status dt_small_model_create(const dt_model *model, const dt_runner_limits *limits, int32_t n_tokens,
                                dt_draft **draft, dt_error *error)
{
    small_model *made = DT_NEW(small_model, 1);
    if (!made) {
        return DT_FAIL_MEMORY(error);
    }
    *made = (small_model){
        .base = {&ops},
        .n_tokens = n_tokens,
        .max_nodes = limits->n_nodes,
        .asked = DT_NEW(int32_t, (int64_t)limits->n_sequences * limits->n_nodes),
    };
    dt_status status =
        made->asked ? dt_runner_create(model, limits, &made->runner, error) : DT_FAIL_MEMORY(error);
    if (status != DT_OK) {
        destroy(&made->base);
        return status;
    }
    *draft = &made->base;
    return DT_OK;
}

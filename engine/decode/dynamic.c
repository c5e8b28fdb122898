#include "engine/decode/dynamic.h"

#include "engine/base/size.h"
#include "engine/decode/outlook.h"
#include "engine/decode/trust.h"

#include <stdlib.h>

/* Costs are looked up again when the context has moved by this many tokens. */
enum { CONTEXT_STEP = 32 };

/* A node in the competition for a pass's rows. */
typedef struct {
    float key;
    float merit;
    int32_t job, place;
} entrant;

typedef struct {
    dt_policy base;
    const dt_plan *plans;
    int32_t n_plans;
    dt_trust trust;
    entrant *entrants;

    /* This round. */
    bool dynamic;
    double speedup;
    const dt_plan *cell_plan;
    dt_cell cell;
    dt_outlook outlook;
} dynamic_policy;

static const dt_plan *plan_for(const dynamic_policy *policy, float temperature)
{
    const dt_plan *nearest = policy->plans;
    for (const dt_plan *plan = nearest + 1; plan < policy->plans + policy->n_plans; plan++) {
        nearest = fabsf(plan->temperature - temperature) < fabsf(nearest->temperature - temperature)
                      ? plan
                      : nearest;
    }
    return nearest;
}

/* The entries of the nearest context whose batches lie at or below, and at or above, this one, where there
 * are such. */
static void find_entries(const dt_plan *plan, int32_t batch, int32_t context, const dt_plan_entry **low,
                         const dt_plan_entry **high)
{
    const dt_plan_entry *const end = plan->entries + plan->n_entries;
    const dt_plan_entry *nearest = plan->entries;
    for (const dt_plan_entry *entry = nearest; entry < end; entry++) {
        nearest = abs(entry->context - context) < abs(nearest->context - context) ? entry : nearest;
    }
    const dt_plan_entry *below = NULL;
    const dt_plan_entry *above = NULL;
    for (const dt_plan_entry *entry = plan->entries; entry < end; entry++) {
        if (entry->context == nearest->context) {
            below = entry->batch <= batch && (!below || entry->batch > below->batch) ? entry : below;
            above = entry->batch >= batch && (!above || entry->batch < above->batch) ? entry : above;
        }
    }
    *low = below ? below : above ? above : nearest;
    *high = above ? above : *low;
}

static void price_time(dynamic_policy *policy, const dt_plan *plan, const dt_batch *batch, int32_t context,
                       float trust)
{
    if (policy->cell_plan != plan || policy->cell.batch != batch->n_jobs ||
        abs(policy->cell.context - context) >= CONTEXT_STEP) {
        dt_costs_cell(&plan->costs, batch->n_jobs, context, &policy->cell);
        policy->cell_plan = plan;
    }
    dt_outlook *outlook = &policy->outlook;
    double plain_rate = batch->n_jobs / dt_curve_at(&policy->cell.curves[DT_PHASE_VERIFY], batch->n_jobs);
    outlook->cell = &policy->cell;
    outlook->tokens_per_ms = plain_rate * policy->speedup;
    outlook->n_roots = batch->n_jobs;
    outlook->drafted = outlook->offspring = (dt_chances){0};
    const dt_chances *offspring = &plan->confidence.offspring;
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        if (offspring->count[bin] > 0) {
            dt_chances_add(&outlook->offspring,
                           fminf(trust * offspring->mass[bin] / offspring->count[bin], 1),
                           offspring->count[bin]);
        }
    }
}

static void begin(dt_policy *base, dt_batch *batch)
{
    dynamic_policy *policy = (dynamic_policy *)base;
    const dt_plan *plan = plan_for(policy, batch->jobs[0]->sampling.temperature);
    const int32_t context = dt_batch_context(batch);
    const float trust = dt_trust_factor(&policy->trust);
    const dt_plan_entry *low;
    const dt_plan_entry *high;
    find_entries(plan, batch->n_jobs, context, &low, &high);

    /* A fixed shape is known to win only where it was solved, but off stays best as the batch grows. */
    policy->dynamic =
        low->dynamic || low->batch > batch->n_jobs || (low->batch < batch->n_jobs && low->shape.depth > 0);
    base->shape = policy->dynamic ? plan->limits : low->shape;
    if (policy->dynamic) {
        double share = low == high ? 0 : (double)(batch->n_jobs - low->batch) / (high->batch - low->batch);
        policy->speedup =
            1 + fmax(low->speedup + share * (high->speedup - low->speedup) - 1, 0) * fminf(trust, 1);
        policy->outlook.max_ms = high->max_round_ms > 0 ? high->max_round_ms : INFINITY;
        price_time(policy, plan, batch, context, trust);
        base->shape.total = DT_MAX(DT_MIN(base->shape.total, policy->cell.max_total), 1);
        base->shape.depth = DT_MIN(base->shape.depth, base->shape.total - 1);
    }
    for (int32_t at = 0; at < batch->n_jobs; at++) {
        dt_job *job = batch->jobs[at];
        const dt_plan *own = plan_for(policy, job->sampling.temperature);
        dt_job_reset_tree(job, base->shape.total, policy->dynamic ? &own->confidence : NULL, trust);
        job->shared_noise = own->shared_noise;
        job->cut_off = DT_LOWEST_CUT_OFF;
    }
}

/* The deepest level whose token the request still has room for, beside the target's own. */
static int32_t useful_depth(const dt_job *job)
{
    return job->max_text - job->n_text - 1;
}

/* Nothing is known about the round yet, so the choice is between drafting's rate and plain decoding's, and
 * time has plain decoding's price. */
static void choose_roots(dynamic_policy *policy, dt_batch *batch)
{
    dt_outlook outlook = policy->outlook;
    outlook.tokens_per_ms /= policy->speedup;
    dt_chances roots = {0};
    dt_chances_add(&roots, 1, (float)batch->n_jobs);
    const double root_ms = dt_cell_root_ms(&policy->cell, batch->n_jobs, 0);
    const double gain =
        dt_outlook_after(&outlook, &roots, root_ms, policy->base.shape.depth) - dt_outlook_now(&outlook);
    const double saved_ms = gain / outlook.tokens_per_ms / batch->n_jobs;
    const double token_ms = dt_cell_token_ms(&policy->cell, DT_PHASE_DRAFT_PREFILL);

    /* A draft that is behind must catch up first, and the request's remaining rounds must repay that. */
    for (int32_t at = 0; at < batch->n_jobs; at++) {
        dt_job *job = batch->jobs[at];
        double behind_ms = (job->n_text - 1 - job->n_drafted) * token_ms;
        job->tree.n_frontier = saved_ms * useful_depth(job) / policy->speedup > behind_ms ? 1 : 0;
    }
    policy->outlook.max_ms -= root_ms;
}

static int compare_entrants(const void *left, const void *right)
{
    const entrant *a = left;
    const entrant *b = right;
    return a->key != b->key       ? (a->key < b->key ? 1 : -1)
           : a->place != b->place ? a->place - b->place
                                  : a->job - b->job;
}

/* Lists the frontier nodes that may be expanded, by score, and counts the nodes drafted so far. */
static int32_t enter_frontiers(dynamic_policy *policy, const dt_batch *batch, int32_t level)
{
    int32_t n_entrants = 0;
    policy->outlook.drafted = (dt_chances){0};
    for (int32_t at = 0; at < batch->n_jobs; at++) {
        const dt_job *job = batch->jobs[at];
        const dt_tree *tree = &job->tree;
        for (int32_t place = 1; place < tree->n_ranked; place++) {
            dt_chances_add(&policy->outlook.drafted, tree->nodes[tree->ranked[place]].merit, 1);
        }
        for (int32_t place = 0; level < useful_depth(job) && place < tree->n_frontier; place++) {
            const dt_node *node = &tree->nodes[tree->frontier[place]];
            if (node->score > job->cut_off) {
                policy->entrants[n_entrants++] = (entrant){node->score, node->merit, at, place};
            }
        }
    }
    qsort(policy->entrants, (size_t)n_entrants, sizeof *policy->entrants, compare_entrants);
    return n_entrants;
}

static int32_t best_width(const dynamic_policy *policy, int32_t n_entrants, int32_t n_levels)
{
    const dt_curve *level_ms = &policy->cell.curves[DT_PHASE_DRAFT_LEVEL];
    dt_chances frontier = {0};
    double best = dt_outlook_now(&policy->outlook);
    int32_t chosen = 0;
    for (int32_t width = 1, next_try = 1; width <= n_entrants; width++) {
        dt_chances_add(&frontier, policy->entrants[width - 1].merit, 1);
        if (width == next_try || width == n_entrants) {
            double earned =
                dt_outlook_after(&policy->outlook, &frontier, dt_curve_at(level_ms, width), n_levels);
            chosen = earned > best ? width : chosen;
            best = fmax(best, earned);
            next_try = width + 1 + width / 4;
        }
    }
    return chosen;
}

static void choose_frontiers(dt_policy *base, dt_batch *batch, int32_t level)
{
    dynamic_policy *policy = (dynamic_policy *)base;
    if (!policy->dynamic) {
        return;
    }
    if (level == 0) {
        choose_roots(policy, batch);
        return;
    }
    const int32_t n_entrants = enter_frontiers(policy, batch, level);
    const int32_t width = best_width(policy, n_entrants, base->shape.depth - level);
    for (int32_t at = 0; at < batch->n_jobs; at++) {
        batch->jobs[at]->tree.n_frontier = 0;
    }
    for (int32_t at = 0; at < n_entrants; at++) {
        dt_job *job = batch->jobs[policy->entrants[at].job];
        if (at < width) {
            job->tree.n_frontier++;
        } else {
            /* Below a node that was passed over, the trace's frontier may hold its children instead. */
            job->cut_off = fmaxf(job->cut_off, policy->entrants[at].key);
        }
    }
    policy->outlook.max_ms -= width ? dt_curve_at(&policy->cell.curves[DT_PHASE_DRAFT_LEVEL], width) : 0;
}

/* Tries every row count: stopping at the first node that does not pay would stick on a step of the curve. */
static void choose_rows(dt_policy *base, dt_batch *batch)
{
    dynamic_policy *policy = (dynamic_policy *)base;
    if (!policy->dynamic) {
        return;
    }
    int32_t n_entrants = 0;
    for (int32_t at = 0; at < batch->n_jobs; at++) {
        dt_tree *tree = &batch->jobs[at]->tree;
        for (int32_t place = 1; place < tree->n_ranked; place++) {
            float merit = tree->nodes[tree->ranked[place]].merit;
            policy->entrants[n_entrants++] = (entrant){merit, merit, at, place};
        }
        tree->n_ranked = 1;
    }
    qsort(policy->entrants, (size_t)n_entrants, sizeof *policy->entrants, compare_entrants);

    const dt_curve *verify = &policy->cell.curves[DT_PHASE_VERIFY];
    double best = -policy->outlook.tokens_per_ms * dt_curve_at(verify, batch->n_jobs);
    double n_tokens = 0;
    int32_t n_chosen = 0;
    for (int32_t count = 1; count <= n_entrants; count++) {
        double ms = dt_curve_at(verify, batch->n_jobs + count);
        n_tokens += policy->entrants[count - 1].merit;
        if (ms <= policy->outlook.max_ms && n_tokens - policy->outlook.tokens_per_ms * ms > best) {
            best = n_tokens - policy->outlook.tokens_per_ms * ms;
            n_chosen = count;
        }
    }
    for (int32_t at = 0; at < n_chosen; at++) {
        batch->jobs[policy->entrants[at].job]->tree.n_ranked++;
    }
}

/* The target's choice after an accepted node tests the draft's first guess there, verified or not. */
static void observe(dt_policy *base, const dt_batch *batch)
{
    dynamic_policy *policy = (dynamic_policy *)base;
    for (int32_t at = 0; policy->dynamic && at < batch->n_jobs; at++) {
        const dt_job *job = batch->jobs[at];
        const dt_tree *tree = &job->tree;
        for (int32_t step = 0; step < job->n_path; step++) {
            const int32_t parent = tree->ranked[job->path[step]];
            int32_t child = parent + 1;
            while (child < tree->n_nodes && tree->nodes[child].parent != parent) {
                child++;
            }
            if (child < tree->n_nodes) {
                dt_trust_observe(&policy->trust, tree->nodes[child].chance,
                                 tree->nodes[child].token == job->choices[job->path[step]]);
            }
        }
    }
    dt_trust_drift(&policy->trust);
}

dt_status dt_dynamic_create(const dt_plan *plans, int32_t n_plans, int32_t n_slots, dt_policy **policy,
                            dt_error *error)
{
    dt_shape limits = DT_SHAPE_OFF;
    for (int32_t at = 0; at < n_plans; at++) {
        limits = dt_shape_cover(limits, plans[at].limits);
    }
    dynamic_policy *made = DT_NEW(dynamic_policy, 1);
    entrant *entrants = DT_NEW(entrant, (int64_t)n_slots * DT_MAX(limits.total, limits.top_k));
    if (!made || !entrants) {
        free(made);
        free(entrants);
        return DT_FAIL_MEMORY(error);
    }
    made->base = (dt_policy){limits, limits, false, begin, choose_frontiers, choose_rows, observe};
    made->plans = plans;
    made->n_plans = n_plans;
    made->trust = dt_trust_initial();
    made->entrants = entrants;
    *policy = &made->base;
    return DT_OK;
}

void dt_dynamic_destroy(dt_policy *policy)
{
    if (policy) {
        free(((dynamic_policy *)policy)->entrants);
        free(policy);
    }
}

/* Each observation is shared between its two nearest knots. A knot's rate is drawn towards a prior where it
 * has few observations: for all depths together, the draft's own probability; for one depth, the fit to all.
 * Adjacent knots that are out of order are then pooled. */
#include "optimizer/fit.h"

#include "engine/base/size.h"

/* A prior counts as this many observations. Traces count each token at several depths, so it is not small. */
static const double prior_weight = 8;
static const double depth_prior_weight = 64;

typedef struct {
    double n_seen[DT_CONFIDENCE_KNOTS], n_accepted[DT_CONFIDENCE_KNOTS];
} knot_counts;

/* An expansion of a node on the true path, whose children were therefore put to the test. */
typedef struct {
    int32_t depth; /* of the children */
    int32_t hit, top_k;
    const float *log_probabilities;
} observation;

typedef void observer(void *context, const observation *seen);

/* Visits the prompts first, first + step, ... */
static void visit(const dt_trace *trace, int32_t first, int32_t step, observer *observe, void *context)
{
    const int32_t top_k = trace->limits.top_k;
    for (int32_t index = first; index < trace->n_prompts; index += step) {
        const dt_prompt_trace *prompt = &trace->prompts[index];
        for (int32_t position = 0; position < prompt->n_positions; position++) {
            int32_t depth = 1;
            for (int32_t at = prompt->starts[position]; at < prompt->starts[position + 1]; at++) {
                if (prompt->hits[at] != DT_HIT_UNKNOWN) {
                    observe(context, &(observation){depth++, prompt->hits[at], top_k,
                                                    prompt->log_probabilities + (size_t)at * (size_t)top_k});
                }
            }
        }
    }
}

static void count_knots(void *context, const observation *seen)
{
    knot_counts *counts = (knot_counts *)context + dt_confidence_row(seen->depth);
    for (int32_t rank = 0; rank < seen->top_k; rank++) {
        float place = dt_confidence_place(seen->log_probabilities[rank]);
        int32_t knot = (int32_t)place;
        double shares[2] = {1.0 - place + knot, (double)place - knot};
        for (int32_t side = 0; side < 2; side++) {
            counts->n_seen[knot + side] += shares[side];
            counts->n_accepted[knot + side] += rank == seen->hit ? shares[side] : 0;
        }
    }
}

static void fit_rising(const knot_counts *counts, const float *prior, double weight, float *chances)
{
    double seen[DT_CONFIDENCE_KNOTS];
    double accepted[DT_CONFIDENCE_KNOTS];
    int32_t ends[DT_CONFIDENCE_KNOTS];
    int32_t last = -1;
    for (int32_t knot = 0; knot < DT_CONFIDENCE_KNOTS; knot++) {
        /* A knot that the trace hardly reaches must not outvote those that it does. */
        double share = fmin(counts->n_seen[knot] + 1e-3, weight);
        seen[++last] = counts->n_seen[knot] + share;
        accepted[last] = counts->n_accepted[knot] + share * prior[knot];
        for (; last > 0 && accepted[last] / seen[last] < accepted[last - 1] / seen[last - 1]; last--) {
            seen[last - 1] += seen[last];
            accepted[last - 1] += accepted[last];
        }
        ends[last] = knot + 1;
    }
    for (int32_t pool = 0, knot = 0; pool <= last; pool++) {
        for (; knot < ends[pool]; knot++) {
            chances[knot] = (float)(accepted[pool] / seen[pool]);
        }
    }
}

static void fit_map(const dt_trace *trace, int32_t first, int32_t step, dt_confidence *confidence)
{
    knot_counts counts[DT_CONFIDENCE_DEPTHS] = {0};
    knot_counts pooled = {0};
    float own[DT_CONFIDENCE_KNOTS];
    float common[DT_CONFIDENCE_KNOTS];
    double n_expected = 1;
    double n_accepted = 1;
    visit(trace, first, step, count_knots, counts);
    for (int32_t knot = 0; knot < DT_CONFIDENCE_KNOTS; knot++) {
        for (int32_t row = 0; row < DT_CONFIDENCE_DEPTHS; row++) {
            pooled.n_seen[knot] += counts[row].n_seen[knot];
            pooled.n_accepted[knot] += counts[row].n_accepted[knot];
        }
        own[knot] = 1 / (1 + expf((float)-(DT_LOWEST_LOG_ODDS + knot)));
        n_expected += pooled.n_seen[knot] * own[knot];
        n_accepted += pooled.n_accepted[knot];
    }
    /* A draft that is confident and wrong gets no benefit of the doubt. */
    for (int32_t knot = 0; knot < DT_CONFIDENCE_KNOTS; knot++) {
        own[knot] *= (float)fmin(n_accepted / n_expected, 1);
    }
    fit_rising(&pooled, own, prior_weight, common);
    for (int32_t row = 0; row < DT_CONFIDENCE_DEPTHS; row++) {
        fit_rising(&counts[row], common, depth_prior_weight, confidence->chance[row]);
    }
}

typedef struct {
    dt_confidence *confidence;
    float n_parents;
} offspring_count;

static void count_offspring(void *context, const observation *seen)
{
    offspring_count *count = context;
    count->n_parents += seen->depth == 1 ? 1 : 0;
    for (int32_t rank = 0; seen->depth == 1 && rank < seen->top_k; rank++) {
        float chance = dt_confidence_chance(count->confidence, seen->depth, seen->log_probabilities[rank]);
        dt_chances_add(&count->confidence->offspring, chance, 1);
    }
}

void dt_fit_confidence(const dt_trace *trace, dt_confidence *confidence)
{
    offspring_count count = {confidence, 0};
    *confidence = (dt_confidence){0};
    fit_map(trace, 0, 1, confidence);
    visit(trace, 0, 1, count_offspring, &count);
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        confidence->offspring.count[bin] /= fmaxf(count.n_parents, 1);
        confidence->offspring.mass[bin] /= fmaxf(count.n_parents, 1);
    }
}

typedef struct {
    dt_confidence confidence;
    dt_reliability result;
} reliability_check;

static double log_loss(double chance, bool accepted)
{
    return -log(fmax(accepted ? chance : 1 - chance, 1e-6));
}

static void judge(void *context, const observation *seen)
{
    reliability_check *check = context;
    for (int32_t rank = 0; rank < seen->top_k; rank++) {
        double chance = dt_confidence_chance(&check->confidence, seen->depth, seen->log_probabilities[rank]);
        int32_t bin = DT_MIN((int32_t)(chance * DT_RELIABILITY_BINS), DT_RELIABILITY_BINS - 1);
        check->result.n_nodes[bin]++;
        check->result.predicted[bin] += chance;
        check->result.accepted[bin] += rank == seen->hit;
        check->result.log_loss += log_loss(chance, rank == seen->hit);
        check->result.raw_log_loss += log_loss(expf(seen->log_probabilities[rank]), rank == seen->hit);
    }
}

dt_reliability dt_fit_check(const dt_trace *trace)
{
    reliability_check check = {0};
    dt_reliability *result = &check.result;
    for (int32_t half = 0; half < 2; half++) {
        fit_map(trace, half, 2, &check.confidence);
        visit(trace, 1 - half, 2, judge, &check);
    }
    double n_nodes = 0;
    for (int32_t bin = 0; bin < DT_RELIABILITY_BINS; bin++) {
        n_nodes += result->n_nodes[bin];
        result->predicted[bin] /= fmax(result->n_nodes[bin], 1);
        result->accepted[bin] /= fmax(result->n_nodes[bin], 1);
    }
    result->log_loss /= fmax(n_nodes, 1);
    result->raw_log_loss /= fmax(n_nodes, 1);
    return *result;
}

typedef struct {
    int32_t depth;
    int64_t n_nodes;
    double *n_hits;
} rank_count;

static void count_ranks(void *context, const observation *seen)
{
    rank_count *count = context;
    if (seen->depth == count->depth + 1) {
        count->n_nodes++;
        if (seen->hit >= 0) {
            count->n_hits[seen->hit]++;
        }
    }
}

int64_t dt_fit_ranks(const dt_trace *trace, int32_t depth, double *shares)
{
    rank_count count = {depth, 0, shares};
    memset(shares, 0, (size_t)trace->limits.top_k * sizeof *shares);
    visit(trace, 0, 1, count_ranks, &count);
    for (int32_t rank = 0; rank < trace->limits.top_k; rank++) {
        shares[rank] /= (double)DT_MAX(count.n_nodes, 1);
    }
    return count.n_nodes;
}

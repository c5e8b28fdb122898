#include "engine/decode/outlook.h"

#include "engine/base/size.h"

/* Further levels seldom change whether the next one pays. */
enum { LOOK_AHEAD_LEVELS = 3 };

/* Tokens rise piecewise linearly with rows, and so does time, so the best count is at a corner of one of
 * them. */
static double best_verification(const dt_outlook *outlook, const dt_chances *nodes, double max_ms)
{
    const dt_curve *verify = &outlook->cell->curves[DT_PHASE_VERIFY];
    double n_rows = outlook->n_roots;
    double n_tokens = outlook->n_roots;
    double best = n_tokens - outlook->tokens_per_ms * dt_curve_at(verify, n_rows);
    int32_t knot = 0;
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        for (double n_left = nodes->count[bin]; n_left > 1e-4;) {
            while (knot < verify->n_knots && verify->rows[knot] <= n_rows + 1e-6) {
                knot++;
            }
            double n_taken = knot < verify->n_knots ? fmin(n_left, verify->rows[knot] - n_rows) : n_left;
            n_left -= n_taken;
            n_rows += n_taken;
            n_tokens += n_taken * nodes->mass[bin] / nodes->count[bin];
            double ms = dt_curve_at(verify, n_rows);
            best = ms <= max_ms ? fmax(best, n_tokens - outlook->tokens_per_ms * ms) : best;
        }
    }
    return best;
}

double dt_outlook_now(const dt_outlook *outlook)
{
    return best_verification(outlook, &outlook->drafted, outlook->max_ms);
}

/* Bins are logarithmic, so multiplying chances adds their indices. */
static dt_chances children_of(const dt_chances *parents, const dt_chances *offspring)
{
    dt_chances children = {0};
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        for (int32_t step = 0; parents->count[bin] > 0 && bin + step < DT_CHANCE_BINS; step++) {
            children.count[bin + step] += parents->count[bin] * offspring->count[step];
            children.mass[bin + step] += parents->mass[bin] * offspring->mass[step];
        }
    }
    return children;
}

static void keep_best(dt_chances *nodes, float n_kept)
{
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        float share = nodes->count[bin] > n_kept ? n_kept / nodes->count[bin] : 1;
        nodes->count[bin] *= share;
        nodes->mass[bin] *= share;
        n_kept = fmaxf(n_kept - nodes->count[bin], 0);
    }
}

double dt_outlook_after(const dt_outlook *outlook, const dt_chances *frontier, double first_ms,
                        int32_t n_levels)
{
    float width = 0;
    for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
        width += frontier->count[bin];
    }
    const double level_ms = dt_curve_at(&outlook->cell->curves[DT_PHASE_DRAFT_LEVEL], width);
    const double plain_ms = dt_curve_at(&outlook->cell->curves[DT_PHASE_VERIFY], outlook->n_roots);
    dt_chances nodes = outlook->drafted;
    dt_chances level = *frontier;
    double best = -INFINITY;

    for (int32_t step = 0; step < DT_MIN(n_levels, LOOK_AHEAD_LEVELS); step++) {
        double draft_ms = first_ms + step * level_ms;
        if (draft_ms + plain_ms > outlook->max_ms) {
            break;
        }
        level = children_of(&level, &outlook->offspring);
        for (int32_t bin = 0; bin < DT_CHANCE_BINS; bin++) {
            nodes.count[bin] += level.count[bin];
            nodes.mass[bin] += level.mass[bin];
        }
        best = fmax(best, best_verification(outlook, &nodes, outlook->max_ms - draft_ms) -
                              outlook->tokens_per_ms * draft_ms);
        keep_best(&level, width);
    }
    return best;
}

#include "optimizer/uncertainty.h"

#include "engine/base/size.h"
#include "profiler/statistics.h"

/* Deviations to assume where one prompt, or one timing of each point, says nothing about them. */
static const double unknown_prompt_deviation = 0.2;
static const double unknown_timing_deviation = 0.05;

dt_status dt_prompt_draws_create(int32_t n_prompts, dt_prompt_draws *draws, dt_error *error)
{
    *draws = (dt_prompt_draws){n_prompts, DT_NEW(float, (int64_t)n_prompts *DT_DRAWS)};
    if (!draws->weights) {
        return DT_FAIL_MEMORY(error);
    }
    uint64_t random = 0;
    for (int64_t pick = 0; pick < (int64_t)n_prompts * DT_DRAWS; pick++) {
        draws->weights[(int64_t)dt_random_below(&random, n_prompts) * DT_DRAWS + pick % DT_DRAWS]++;
    }
    return DT_OK;
}

void dt_prompt_draws_apply(const dt_prompt_draws *draws, const dt_tally *tallies, float *factors)
{
    double n_tokens[DT_DRAWS] = {0};
    double ms[DT_DRAWS] = {0};
    dt_tally all = {0};
    for (int32_t prompt = 0; prompt < draws->n_prompts; prompt++) {
        const float *weights = draws->weights + (size_t)prompt * DT_DRAWS;
        dt_tally_add(&all, tallies[prompt]);
        for (int32_t draw = 0; draw < DT_DRAWS; draw++) {
            n_tokens[draw] += weights[draw] * tallies[prompt].n_tokens;
            ms[draw] += weights[draw] * tallies[prompt].ms;
        }
    }
    for (int32_t draw = 0; draw < DT_DRAWS; draw++) {
        factors[draw] = ms[draw] > 0 ? (float)(n_tokens[draw] / ms[draw] * all.ms / all.n_tokens) : 1;
    }
}

dt_timing_noise dt_timing_noise_of(const dt_timings *cell)
{
    const dt_curve medians = dt_timings_curve(cell, DT_PHASE_VERIFY);
    double residuals[DT_DRAWS];
    int32_t n_residuals = 0;
    int32_t n_samples = 0;
    for (int32_t at = cell->n_samples - 1; at >= 0; at--) {
        const dt_sample *sample = &cell->samples[at];
        double residual = log(sample->ms / dt_curve_at(&medians, sample->n_rows));
        n_samples += sample->phase == DT_PHASE_VERIFY;
        /* The sample that is its own median says nothing. */
        if (sample->phase == DT_PHASE_VERIFY && fabs(residual) > 1e-9 && n_residuals < DT_DRAWS) {
            residuals[n_residuals++] = fabs(residual);
        }
    }
    dt_timing_noise noise = {.n_repeats = fmax((double)n_samples / DT_MAX(medians.n_knots, 1), 1)};
    if (n_residuals == 0) {
        residuals[n_residuals++] = noise.n_repeats < 2 ? unknown_timing_deviation : 0;
    }
    dt_sort(residuals, n_residuals);

    /* A run averages over many passes, so one stall must not set the width. */
    const double limit = dt_quantile(residuals, n_residuals, 0.95);
    for (int32_t draw = 0; draw < DT_DRAWS; draw++) {
        double size = fmin(residuals[draw * n_residuals / DT_DRAWS], limit);
        noise.residuals[draw] = (float)(draw % 2 ? size : -size);
        noise.deviation += size * size / DT_DRAWS;
    }
    noise.deviation = sqrt(noise.deviation);
    return noise;
}

double dt_timing_noise_factor(const dt_timing_noise *noise, int32_t draw, int32_t point)
{
    return 1 + noise->residuals[dt_hash_mix((uint64_t)draw << 32, (uint64_t)point) % DT_DRAWS] /
                   sqrt(noise->n_repeats);
}

double dt_interval_factor(const float *factors, int32_t n_prompts, int32_t n_new_prompts,
                          const dt_timing_noise *noise)
{
    double variance = factors && n_prompts < 2 ? unknown_prompt_deviation * unknown_prompt_deviation : 0;
    double quantile = 1.96;
    if (factors && n_prompts >= 2) {
        const double freedom = n_prompts - 1;
        for (int32_t draw = 0; draw < DT_DRAWS; draw++) {
            double deviation = logf(factors[draw]);
            variance += deviation * deviation / DT_DRAWS * n_prompts / freedom;
        }
        quantile += 2.37 / freedom + 2.82 / (freedom * freedom) +
                    2.56 / (freedom * freedom * freedom); /* Student's t */
    }
    variance *= 1 + (double)n_prompts / n_new_prompts;
    const double timing = 1.96 * noise->deviation;
    return exp(sqrt(quantile * quantile * variance + timing * timing * (1 + 1 / noise->n_repeats)));
}

/* uncertainty.h: resamples prompts and timings. Draws are seeded, and draw d picks the same prompts for every
 * shape, so that shapes are compared in pairs. */
#ifndef DT_UNCERTAINTY_H
#define DT_UNCERTAINTY_H

#include "profiler/race.h"
#include "profiler/timings.h"

enum { DT_DRAWS = 200 };

/* Which prompts each draw takes. */
typedef struct {
    int32_t n_prompts;
    float *weights; /* [n_prompts, DT_DRAWS] */
} dt_prompt_draws;

/* How far single timings fall from their medians, in logarithms. */
typedef struct {
    float residuals[DT_DRAWS];
    double deviation;
    double n_repeats; /* behind a median, on average */
} dt_timing_noise;

/* Release `weights` with free. */
dt_status dt_prompt_draws_create(int32_t n_prompts, dt_prompt_draws *draws, dt_error *error);

/* factors[DT_DRAWS]: each draw's rate over that of all the prompts. */
void dt_prompt_draws_apply(const dt_prompt_draws *draws, const dt_tally *tallies, float *factors);

dt_timing_noise dt_timing_noise_of(const dt_timings *cell);

/* A draw's error in one median, as a factor. `point` names the median, so that shapes which share it agree.
 */
double dt_timing_noise_factor(const dt_timing_noise *noise, int32_t draw, int32_t point);

/* The factor either side of a predicted rate that holds 95% of its measurements on n_new_prompts other
 * prompts. It covers both samples of prompts, the error of the medians, and the measurement's own noise.
 * `factors` is NULL for a rate that does not depend on the prompts. */
double dt_interval_factor(const float *factors, int32_t n_prompts, int32_t n_new_prompts,
                          const dt_timing_noise *noise);

#endif

/* world.h: a made-up language, a draft for it, and calibrations recorded from them by the real recorder. */
#ifndef DT_TEST_WORLD_H
#define DT_TEST_WORLD_H

#include "engine/decode/batch.h"
#include "optimizer/solver.h"
#include "tests/unit/base/unit.h"

enum { DT_WORLD_PROMPTS = 12, DT_WORLD_TOKENS = 60, DT_WORLD_CONTEXT = 32 };

typedef struct {
    double honesty; /* the share of tokens that follow the draft's own distribution */
    double (*verify_ms)(double n_rows);
    double draft_ms; /* of a pass, at any width */
} dt_world;

/* With costs for batches 1, 4 and 16 at every row count up to 32, and one trace. It is not solved. */
dt_calibration *dt_world_calibrate(dt_world world);
void dt_world_destroy(dt_calibration *run);

/* The rounds that the engine's batch code takes over all prompts, asking the draft itself and not a trace.
 * Sets *n_levels to the draft passes in them. */
int64_t dt_world_decode(dt_world world, dt_policy *policy, int32_t *n_levels);

#endif

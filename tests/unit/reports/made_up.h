/* made_up.h: solved calibrations from made-up costs and a made-up draft. */
#ifndef DT_TEST_MADE_UP_H
#define DT_TEST_MADE_UP_H

#include "optimizer/calibration.h"
#include "tests/unit/base/unit.h"

#define DT_HOSTILE_NAME "/m/a'b\"c`id`\n<script>$(x)\\ \x1b[2J\xff\xe2\x80\xa8: #z"

/* Zero stands for the default of each. */
typedef struct {
    double skill;            /* the mean chance that the draft's first guess is right; 0.75 */
    double draft_ms;         /* of a pass, beside the target's 10; 1 */
    double draft_size;       /* its weights over the target's; its share of the time */
    double free_rows;        /* that the target verifies before its time rises with them; 24 */
    double draft_prefill_ms; /* for a token; 0.005 */
    double floor;            /* on each request's speed; none */
    int32_t max_batch;       /* that fits in memory; all of 1, 4, 16 and 64 */
    float temperature;       /* 0 */
    bool random_weights;     /* which leave it with no trace and no plan */
    const char *name;        /* of both models; two hub names */
} dt_recipe;

/* Release it with dt_made_up_destroy. */
dt_calibration *dt_made_up_create(dt_recipe recipe);
void dt_made_up_destroy(dt_calibration *run);

/* These take any run of spaces, newlines and comment marks in `text` for one space. */
void dt_assert_says(const char *text, const char *phrase);
void dt_assert_omits(const char *text, const char *phrase);

#endif

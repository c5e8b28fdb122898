/* trust.h: how far the draft is living up to its calibration, as a factor on every chance.
 *
 * It is a belief over a few factors, updated by each acceptance or miss. The true factor is taken to change
 * now and then, so with no news the belief drifts back to where it began. That is what tries a draft again
 * after it was switched off. */
#ifndef DT_TRUST_H
#define DT_TRUST_H

#include <stdbool.h>
#include <stdint.h>

enum { DT_TRUST_LEVELS = 7 };

typedef struct {
    double belief[DT_TRUST_LEVELS];
} dt_trust;

dt_trust dt_trust_initial(void);
float dt_trust_factor(const dt_trust *trust);

/* A token that was given `chance` was, or was not, the target's choice. */
void dt_trust_observe(dt_trust *trust, float chance, bool accepted);

/* Lets one round go by. */
void dt_trust_drift(dt_trust *trust);

#endif

/* outlook.h: what a round can be expected to earn, as tokens minus the price of its time.
 *
 * Nodes not yet drafted count as fractions, spread over the chances that the trace showed. That keeps the
 * worth of a lucky draw, which a mean chance would hide. */
#ifndef DT_OUTLOOK_H
#define DT_OUTLOOK_H

#include "engine/decode/costs.h"

typedef struct {
    const dt_cell *cell;
    double tokens_per_ms; /* the price of time */
    double max_ms;        /* what is left of the round's allowance; may be infinite */
    int32_t n_roots;
    dt_chances offspring; /* of one node that is sure to be accepted */
    dt_chances drafted;   /* the nodes below the roots so far */
} dt_outlook;

/* The most that verifying the nodes drafted so far earns, over all row counts. */
double dt_outlook_now(const dt_outlook *outlook);

/* The most that is earned by first expanding `frontier`, which takes first_ms, and then by up to
 * n_levels - 1 more levels. Minus infinity when that does not fit the allowance. */
double dt_outlook_after(const dt_outlook *outlook, const dt_chances *frontier, double first_ms,
                        int32_t n_levels);

#endif

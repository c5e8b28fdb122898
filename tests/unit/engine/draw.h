/* draw.h: seeded random numbers for property tests. */
#ifndef DT_TEST_DRAW_H
#define DT_TEST_DRAW_H

#include "engine/base/hash.h"

/* From 0 to bound - 1. `counter` starts as any seed. */
static inline int32_t dt_draw(uint64_t *counter, int32_t bound)
{
    return (int32_t)(dt_hash_mix(1, ++*counter) % (uint64_t)bound);
}

#endif

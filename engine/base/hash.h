/* hash.h: 64-bit mixing for tables, fingerprints and seeded numbers. Not cryptographic. Fingerprints are
 * stored in databases, so these functions must never change. */
#ifndef DT_HASH_H
#define DT_HASH_H

#include "engine/base/inline.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Folds `value` into `state` (SplitMix64's finaliser). */
DT_INLINE uint64_t dt_hash_mix(uint64_t state, uint64_t value)
{
    uint64_t x = state + (value + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

static inline uint64_t dt_hash_bytes(uint64_t state, const void *bytes, size_t n_bytes)
{
    for (size_t at = 0; at < n_bytes; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, n_bytes - at < 8 ? n_bytes - at : 8);
        state = dt_hash_mix(state, word);
    }
    return dt_hash_mix(state, n_bytes);
}

/* The next number of the seeded stream whose counter is *state. */
static inline uint64_t dt_random_next(uint64_t *state)
{
    return dt_hash_mix(0x243f6a8885a308d3U, (*state)++);
}

/* Uniform in [0, 1). */
static inline double dt_random_unit(uint64_t *state)
{
    return (double)(dt_random_next(state) >> 11) * 0x1p-53;
}

/* Uniform in [0, bound). */
static inline int32_t dt_random_below(uint64_t *state, int32_t bound)
{
    return (int32_t)(dt_random_next(state) % (uint64_t)bound);
}

#endif

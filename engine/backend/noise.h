/* noise.h: the counter-based Gumbel noise behind all sampling, for host and device.
 *
 * The noise depends only on (seed, position, token), so a position draws the same token however it is
 * reached. Everything here is branch-free arithmetic that compilers vectorise. */
#ifndef DT_NOISE_H
#define DT_NOISE_H

#include "engine/base/dtype.h"
#include "engine/base/hash.h"

/* `position` is that of the token being chosen. */
DT_INLINE uint64_t dt_noise_key(uint64_t seed, int32_t position)
{
    return dt_hash_mix(dt_hash_mix(0, seed), (uint64_t)position);
}

DT_INLINE uint32_t dt_noise_scramble(uint32_t x)
{
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
}

/* ln((1 + s) / (1 - s)) for |s| < 0.18. */
DT_INLINE float dt_noise_log_ratio(float s)
{
    float s2 = s * s;
    return 2.0F * s * (1.0F + s2 * (1.0F / 3 + s2 * (1.0F / 5 + s2 * (1.0F / 7 + s2 * (1.0F / 9)))));
}

/* ln(x) for positive, normal x. */
DT_INLINE float dt_noise_log(float x)
{
    uint32_t shifted = dt_float_bits(x) - 0x3f3504f3U; /* sqrt(1/2): centres the mantissa on 1 */
    float mantissa = dt_bits_float((shifted & 0x007fffffU) + 0x3f3504f3U);
    return (float)((int32_t)shifted >> 23) * 0.69314718F +
           dt_noise_log_ratio((mantissa - 1.0F) / (mantissa + 1.0F));
}

DT_INLINE float dt_noise_gumbel(uint64_t key, int32_t token)
{
    uint32_t bits =
        dt_noise_scramble(dt_noise_scramble((uint32_t)token + (uint32_t)key) ^ (uint32_t)(key >> 32));
    /* The winners are the draws with u near 0, where 1 - u would round the tail away. */
    float u = ((float)(int32_t)(bits >> 1) + 0.5F) * 0x1p-31F;
    float rest = ((float)(int32_t)(~bits >> 1) + 0.5F) * 0x1p-31F;
    float near_zero = dt_noise_log_ratio(u / (2.0F - u));
    float elsewhere = -dt_noise_log(rest);
    return -dt_noise_log(u < 0.25F ? near_zero : elsewhere);
}

/* What a row is ranked by: its argmax over tokens is a draw from softmax(logit / temperature). */
DT_INLINE float dt_noise_perturb(float logit, float temperature, uint64_t key, int32_t token)
{
    return logit + temperature * dt_noise_gumbel(key, token);
}

#endif

/* vector.h: all that differs between instruction sets, and the vector maths built on it. */
#ifndef DT_CPU_VECTOR_H
#define DT_CPU_VECTOR_H

#include "engine/base/dtype.h"

#include <math.h>
#include <stdbool.h>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* A tile keeps at most DT_TILE_SUMS vectors in registers, over at most DT_TILE_ROWS rows. */
#if defined(__AVX512F__)
#define DT_LANES 16
#define DT_TILE_ROWS 12
#define DT_TILE_SUMS 24
#elif defined(__AVX2__)
#define DT_LANES 8
#define DT_TILE_ROWS 6
#define DT_TILE_SUMS 12
#else
#define DT_LANES 4
#define DT_TILE_ROWS 6
#define DT_TILE_SUMS 12
#endif

/* Whether BF16 weights multiply pairs of BF16 inputs. */
#if defined(__AVX512BF16__)
#define DT_BF16_DOT 1
#else
#define DT_BF16_DOT 0
#endif

typedef float dt_floats __attribute__((vector_size(DT_LANES * 4)));
typedef float dt_floats_in_memory __attribute__((vector_size(DT_LANES * 4), aligned(1), may_alias));
typedef int32_t dt_ints __attribute__((vector_size(DT_LANES * 4)));
typedef uint32_t dt_words __attribute__((vector_size(DT_LANES * 4)));

DT_INLINE dt_floats dt_splat(float value)
{
    return value - (dt_floats){0};
}

DT_INLINE dt_floats dt_load(const void *from)
{
    return *(const dt_floats_in_memory *)from;
}

DT_INLINE void dt_store(void *to, dt_floats value)
{
    *(dt_floats_in_memory *)to = value;
}

/* The first `count` floats at `from`, and `filler` in any lanes left over. */
DT_INLINE dt_floats dt_load_some(const float *from, int32_t count, float filler)
{
    if (count >= DT_LANES) {
        return dt_load(from);
    }
    float lanes[DT_LANES];
    for (int32_t lane = 0; lane < DT_LANES; lane++) {
        lanes[lane] = lane < count ? from[lane] : filler;
    }
    return dt_load(lanes);
}

DT_INLINE dt_floats dt_load_as(dt_dtype dtype, const void *from)
{
    if (dtype == DT_F32) {
        return dt_load(from);
    }
#if DT_LANES == 16
    __m256i bits = _mm256_loadu_si256((const __m256i *)from);
    return dtype == DT_F16 ? (dt_floats)_mm512_cvtph_ps(bits)
                           : (dt_floats)((dt_words)_mm512_cvtepu16_epi32(bits) << 16);
#elif DT_LANES == 8
    __m128i bits = _mm_loadu_si128((const __m128i *)from);
    return dtype == DT_F16 ? (dt_floats)_mm256_cvtph_ps(bits)
                           : (dt_floats)((dt_words)_mm256_cvtepu16_epi32(bits) << 16);
#else
    return (dt_floats){dt_dtype_load(dtype, from, 0), dt_dtype_load(dtype, from, 1),
                       dt_dtype_load(dtype, from, 2), dt_dtype_load(dtype, from, 3)};
#endif
}

/* a × b + sum */
DT_INLINE dt_floats dt_fma(dt_floats a, dt_floats b, dt_floats sum)
{
#if DT_LANES == 16
    return _mm512_fmadd_ps(a, b, sum);
#elif DT_LANES == 8
    return _mm256_fmadd_ps(a, b, sum);
#else
    return a * b + sum;
#endif
}

/* The same, in the register that holds `sum`. Left to choose, GCC moves a tile's sums about and spills them,
 * which halves the speed. */
DT_INLINE dt_floats dt_fma_in_place(dt_floats a, dt_floats b, dt_floats sum)
{
#if defined(__AVX2__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return dt_fma(a, b, sum);
#endif
}

#if DT_BF16_DOT
/* Adds to `sum` the products of each lane's two BF16 values with the two at `pair`. */
DT_INLINE dt_floats dt_dot_pairs(dt_floats pairs, const void *pair, dt_floats sum)
{
    uint32_t bits;
    memcpy(&bits, pair, sizeof bits);
    return _mm512_dpbf16_ps(sum, (__m512bh)pairs, (__m512bh)((dt_words){0} + bits));
}
#endif

DT_INLINE bool dt_any(dt_ints mask)
{
#if DT_LANES == 16
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif DT_LANES == 8
    return _mm256_movemask_ps((__m256)mask) != 0;
#else
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

DT_INLINE dt_floats dt_select(dt_ints mask, dt_floats yes, dt_floats no)
{
    return (dt_floats)((mask & (dt_ints)yes) | (~mask & (dt_ints)no));
}

/* b wherever either is NaN. */
DT_INLINE dt_floats dt_max(dt_floats a, dt_floats b)
{
#if DT_LANES == 16
    return _mm512_max_ps(a, b);
#elif DT_LANES == 8
    return _mm256_max_ps(a, b);
#else
    return dt_select(a > b, a, b);
#endif
}

DT_INLINE float dt_sum_lanes(dt_floats value)
{
    float sum = 0;
    for (int lane = 0; lane < DT_LANES; lane++) {
        sum += value[lane];
    }
    return sum;
}

DT_INLINE float dt_max_lanes(dt_floats value)
{
    float best = -INFINITY;
    for (int lane = 0; lane < DT_LANES; lane++) {
        best = value[lane] > best ? value[lane] : best;
    }
    return best;
}

/* e^x for x ≤ 0, within 2e-7. Exactly 0 below -80 and for NaN, so no result is subnormal. */
DT_INLINE dt_floats dt_exp(dt_floats x)
{
    const float rounder = 0x1.8p23F;
    dt_floats shifted = dt_fma(x, dt_splat(1.44269504F), dt_splat(rounder));
    dt_floats whole = shifted - rounder;
    dt_floats rest = dt_fma(whole, dt_splat(2.12194440e-4F), dt_fma(whole, dt_splat(-0.693359375F), x));
    dt_floats series = dt_splat(1.0F / 5040);
    series = dt_fma(series, rest, dt_splat(1.0F / 720));
    series = dt_fma(series, rest, dt_splat(1.0F / 120));
    series = dt_fma(series, rest, dt_splat(1.0F / 24));
    series = dt_fma(series, rest, dt_splat(1.0F / 6));
    series = dt_fma(series, rest, dt_splat(0.5F));
    series = dt_fma(series, rest, dt_splat(1));
    series = dt_fma(series, rest, dt_splat(1));
    return (dt_floats)((dt_words)(x > -80.0F) & ((dt_words)series + ((dt_words)shifted << 23)));
}

/* What an RMS norm multiplies values[0..count) by, before its weights. */
DT_INLINE float dt_norm_scale(const float *values, int32_t count, float epsilon)
{
    dt_floats squares = {0};
    for (int32_t at = 0; at < count; at += DT_LANES) {
        dt_floats value = dt_load_some(values + at, count - at, 0);
        squares = dt_fma(value, value, squares);
    }
    return 1.0F / sqrtf(dt_sum_lanes(squares) / (float)count + epsilon);
}

#endif

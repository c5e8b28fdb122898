/* dtype.h: the floating-point types that weights and caches are held in. */
#ifndef DT_DTYPE_H
#define DT_DTYPE_H

#include "engine/base/inline.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum { DT_F32, DT_F16, DT_BF16, DT_N_DTYPES } dt_dtype;

DT_INLINE size_t dt_dtype_bytes(dt_dtype dtype)
{
    return dtype == DT_F32 ? 4 : 2;
}

/* As safetensors spells it. */
static inline const char *dt_dtype_name(dt_dtype dtype)
{
    return dtype == DT_F32 ? "F32" : dtype == DT_F16 ? "F16" : "BF16";
}

DT_INLINE uint32_t dt_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DT_INLINE float dt_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

DT_INLINE float dt_bf16_to_float(uint16_t bits)
{
    return dt_bits_float((uint32_t)bits << 16);
}

/* Rounds to nearest, ties to even. */
DT_INLINE uint16_t dt_float_to_bf16(float value)
{
    uint32_t bits = dt_float_bits(value);
    return (uint16_t)(value != value ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

DT_INLINE float dt_f16_to_float(uint16_t bits)
{
    uint32_t magnitude = (uint32_t)(bits & 0x7fffU) << 13;
    uint32_t finite = dt_float_bits(dt_bits_float(magnitude) * 0x1p112F);
    return dt_bits_float((magnitude >= 0x0f800000U ? magnitude | 0x7f800000U : finite) |
                         (uint32_t)(bits & 0x8000U) << 16);
}

/* Rounds to nearest, ties to even. */
DT_INLINE uint16_t dt_float_to_f16(float value)
{
    uint32_t sign = (dt_float_bits(value) >> 16) & 0x8000U;
    uint32_t magnitude = dt_float_bits(value) & 0x7fffffffU;
    if (magnitude >= 0x47800000U) {
        return (uint16_t)(sign | (magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U));
    }
    if (magnitude < 0x38800000U) {
        /* Adding one half leaves the subnormal, already rounded, in the low bits. */
        return (uint16_t)(sign | (dt_float_bits(dt_bits_float(magnitude) + 0.5F) - 0x3f000000U));
    }
    return (uint16_t)(sign | ((magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13));
}

/* Element `index` of an array of `dtype`, which need not be aligned. */
DT_INLINE float dt_dtype_load(dt_dtype dtype, const void *array, size_t index)
{
    if (dtype == DT_F32) {
        float value;
        memcpy(&value, (const char *)array + index * 4, 4);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, (const char *)array + index * 2, 2);
    return dtype == DT_F16 ? dt_f16_to_float(bits) : dt_bf16_to_float(bits);
}

/* `array` must be aligned for `dtype`. */
DT_INLINE void dt_dtype_store(dt_dtype dtype, void *array, size_t index, float value)
{
    if (dtype == DT_F32) {
        ((float *)array)[index] = value;
    } else {
        ((uint16_t *)array)[index] = dtype == DT_F16 ? dt_float_to_f16(value) : dt_float_to_bf16(value);
    }
}

#endif

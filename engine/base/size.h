/* size.h: overflow-checked sizes and arrays. */
#ifndef DT_SIZE_H
#define DT_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DT_MIN(a, b) ((a) < (b) ? (a) : (b))
#define DT_MAX(a, b) ((a) > (b) ? (a) : (b))
#define DT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DT_CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define DT_ROUND_UP(value, unit) (DT_CEIL_DIV(value, unit) * (unit))

/* a × b, or SIZE_MAX on overflow. No allocation of SIZE_MAX succeeds, so products can be chained. */
static inline size_t dt_size_mul(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

/* A zeroed array, never of size 0, to be released with free. NULL when `count` is negative or too large. */
void *dt_array_create(int64_t count, size_t item_bytes);
#define DT_NEW(type, count) ((type *)dt_array_create(count, sizeof(type)))

/* Grows the array that `items_address` points to until it holds `count` items, doubling *capacity. New
 * items are not zeroed. On failure the array is unchanged. */
bool dt_array_reserve(void *items_address, size_t *capacity, size_t count, size_t item_bytes);
#define DT_RESERVE(items, capacity, count) dt_array_reserve(&(items), &(capacity), count, sizeof(*(items)))

#endif

/* statistics.h: order statistics. */
#ifndef DT_STATISTICS_H
#define DT_STATISTICS_H

#include <stdint.h>
#include <stdlib.h>

static inline int dt_compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void dt_sort(double *values, int32_t count)
{
    qsort(values, (size_t)count, sizeof *values, dt_compare_doubles);
}

/* Of one or more sorted values, interpolating between neighbours. */
static inline double dt_quantile(const double *sorted, int32_t count, double share)
{
    double place = share * (count - 1);
    int32_t below = (int32_t)place;
    return below + 1 < count ? sorted[below] + (place - below) * (sorted[below + 1] - sorted[below])
                             : sorted[below];
}

#endif

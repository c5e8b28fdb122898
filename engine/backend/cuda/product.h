/* product.h: for one matrix shape, the fastest algorithms that give a row the same bits at every row count.
 *
 * Invariants:
 * 1. The shape's reference is the library's first offer for 64 rows that gives equal rows equal bits. It
 *    depends on neither timing nor the rows reserved, so every run agrees on it.
 * 2. An algorithm is only ever run at the row count at which it matched the reference in every row. Passes
 *    are padded up to that count, or cut into several runs. */
#ifndef DT_CUDA_PRODUCT_H
#define DT_CUDA_PRODUCT_H

#include "engine/backend/cuda/blas.h"

enum { DT_N_BUCKETS = 17, DT_MAX_BUCKET_ROWS = 1024 };

typedef struct {
    dt_gemm gemm;
    cublasLtMatmulAlgo_t algorithm;
    float ms; /* infinite when no algorithm passed */
} dt_product_plan;

/* Starts zeroed but for `shape`. */
typedef struct {
    dt_gemm shape; /* n_rows plays no part */
    int32_t n_buckets;
    dt_product_plan plans[DT_N_BUCKETS];
} dt_product;

/* The most rows that a plan will have after tuning for passes of n_rows. */
int32_t dt_product_room(const dt_product *product, int32_t n_rows);

/* Checks and times algorithms for the row counts up to n_rows that are not yet tuned. Overwrites the input
 * and sums, which hold dt_product_room rows. The weights are read only if seeded ones do not fit in memory.
 */
dt_status dt_product_tune(dt_product *product, dt_device *device, dt_blas *blas, int32_t n_rows,
                          const dt_gemm_data *data, dt_error *error);

/* The plan to run next with n_rows rows to go; it may hold more rows or fewer. NULL before tuning. */
const dt_product_plan *dt_product_choose(const dt_product *product, int32_t n_rows);

#endif

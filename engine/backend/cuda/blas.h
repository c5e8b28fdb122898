/* blas.h: matrix products by cuBLASLt, which is loaded only when a GPU is opened. */
#ifndef DT_CUDA_BLAS_H
#define DT_CUDA_BLAS_H

#include "engine/backend/cuda/device.h"

#include <cublasLt.h>

enum { DT_MAX_ALGORITHMS = 8 };

typedef struct dt_blas dt_blas;

/* sums[n_rows, n_out] = input[n_rows, n_in] × weights[n_out, n_in] transposed. All three are dense,
 * row-major and aligned to 256 bytes. The sums are F32, and the other two `dtype`. */
typedef struct {
    dt_dtype dtype;
    int32_t n_rows, n_out, n_in;
} dt_gemm;

typedef struct {
    const void *weights;
    void *input;
    float *sums;
} dt_gemm_data;

/* `device` must outlive it. `destroy` takes NULL too. */
dt_status dt_blas_create(dt_device *device, dt_blas **blas, dt_error *error);
void dt_blas_destroy(dt_blas *blas);

/* 10000 × major + 100 × minor + patch. */
size_t dt_blas_version(const dt_blas *blas);

/* Writes up to DT_MAX_ALGORITHMS algorithms that do not split the sums, the library's favourite first, and
 * returns how many. */
int32_t dt_blas_propose(dt_blas *blas, const dt_gemm *gemm, cublasLtMatmulAlgo_t *algorithms);

/* Queues the product on the current device. Returns NULL, or why the library refused. */
const char *dt_blas_multiply(dt_blas *blas, const dt_gemm *gemm, const cublasLtMatmulAlgo_t *algorithm,
                             const dt_gemm_data *data);

#endif

#include "engine/backend/cuda/product.h"

#include "engine/backend/cuda/kernels.h"
#include "engine/base/size.h"

#include <math.h>

enum {
    REFERENCE_ROWS = 64,
    DISTINCT_ROWS = 7, /* seeded rows repeat with this period, which divides no tile size */
    N_TIMINGS = 3,
    MAX_SUMS_BYTES = 256 << 20
};

static const int32_t BUCKET_ROWS[DT_N_BUCKETS] = {
    8, 16, 32, 48, REFERENCE_ROWS, 96, 128, 192, 256, 320, 384, 448, 512, 640, 768, 896, DT_MAX_BUCKET_ROWS};

/* An allowance for the kernels before and after each run. */
static const float RUN_OVERHEAD_MS = 0.005F;

typedef struct {
    dt_device *device;
    dt_blas *blas;
    dt_gemm_data data;
    void *seeded_weights;
    void *reference; /* F32 [DISTINCT_ROWS, n_out] */
    void *differs;   /* one int32_t */
    void *ballast;   /* zeros, read to push the weights out of the L2 cache */
    size_t ballast_bytes;
    cudaEvent_t start, stop;
} test_bench;

static int32_t count_buckets(const dt_product *product, int32_t n_rows)
{
    /* Always up to the reference's: padding a few rows to that many is often the fastest way to run them. */
    int32_t count = 1;
    while (count < DT_N_BUCKETS && BUCKET_ROWS[count - 1] < DT_MAX(n_rows, REFERENCE_ROWS)) {
        size_t sums_bytes = (size_t)BUCKET_ROWS[count] * (size_t)product->shape.n_out * sizeof(float);
        if (BUCKET_ROWS[count] > REFERENCE_ROWS && sums_bytes > MAX_SUMS_BYTES) {
            break;
        }
        count++;
    }
    return count;
}

int32_t dt_product_room(const dt_product *product, int32_t n_rows)
{
    return BUCKET_ROWS[count_buckets(product, n_rows) - 1];
}

static bool note(test_bench *bench, cudaError_t result)
{
    return dt_device_note(bench->device, result, "try a matrix product");
}

/* `largest` has the most rows that will be tried. */
static dt_status open_bench(test_bench *bench, const dt_gemm *largest, dt_error *error)
{
    dt_device *device = bench->device;
    size_t n_in = (size_t)largest->n_in;
    size_t n_weights = (size_t)largest->n_out * n_in;
    bench->ballast_bytes = DT_MAX((size_t)device->properties.l2CacheSize * 2, sizeof(float));
    DT_TRY(dt_device_allocate(device, (size_t)largest->n_out * DISTINCT_ROWS * sizeof(float),
                              &bench->reference, error));
    DT_TRY(dt_device_allocate(device, sizeof(int32_t), &bench->differs, error));
    DT_TRY(dt_device_allocate(device, bench->ballast_bytes, &bench->ballast, error));

    dt_error no_room;
    if (dt_device_allocate(device, n_weights * dt_dtype_bytes(largest->dtype), &bench->seeded_weights,
                           &no_room) == DT_OK) {
        note(bench, dt_cuda_fill_seeded(device->stream, bench->seeded_weights, largest->dtype, n_weights,
                                        n_weights, 1));
        bench->data.weights = bench->seeded_weights;
    }
    note(bench, dt_cuda_fill_seeded(device->stream, bench->data.input, largest->dtype,
                                    (size_t)largest->n_rows * n_in, DISTINCT_ROWS * n_in, 2));
    note(bench, cudaMemsetAsync(bench->ballast, 0, bench->ballast_bytes, device->stream));
    note(bench, cudaEventCreateWithFlags(&bench->start, cudaEventDefault));
    note(bench, cudaEventCreateWithFlags(&bench->stop, cudaEventDefault));
    return dt_device_finish(device, error);
}

static void close_bench(test_bench *bench)
{
    dt_device_release(bench->device, bench->seeded_weights);
    dt_device_release(bench->device, bench->reference);
    dt_device_release(bench->device, bench->differs);
    dt_device_release(bench->device, bench->ballast);
    if (bench->start) {
        (void)cudaEventDestroy(bench->start);
    }
    if (bench->stop) {
        (void)cudaEventDestroy(bench->stop);
    }
}

/* Whether every row has the reference's bits. With `adopt`, the first rows become the reference. */
static bool matches(test_bench *bench, const dt_product_plan *plan, bool adopt)
{
    cudaStream_t stream = bench->device->stream;
    size_t n_sums = (size_t)plan->gemm.n_rows * (size_t)plan->gemm.n_out;
    size_t period = DISTINCT_ROWS * (size_t)plan->gemm.n_out;

    /* NaN everywhere, so that a sum left unwritten cannot pass on an earlier algorithm's result. */
    if (!note(bench, cudaMemsetAsync(bench->data.sums, 0xff, n_sums * sizeof(float), stream)) ||
        dt_blas_multiply(bench->blas, &plan->gemm, &plan->algorithm, &bench->data) != NULL) {
        return false;
    }
    if (adopt) {
        note(bench, cudaMemcpyAsync(bench->reference, bench->data.sums, period * sizeof(float),
                                    cudaMemcpyDeviceToDevice, stream));
    }
    note(bench, cudaMemsetAsync(bench->differs, 0, sizeof(int32_t), stream));
    note(bench, dt_cuda_compare(stream, bench->data.sums, n_sums, bench->reference, period, bench->differs));

    int32_t differs = 1;
    dt_error lasting;
    return dt_device_download(bench->device, &differs, bench->differs, sizeof differs, &lasting) == DT_OK &&
           !differs;
}

/* In a real pass the weights come from memory, not from the cache. Reading the ballast first ensures that,
 * and keeps the GPU busy while the host queues the product. */
static float time_ms(test_bench *bench, const dt_product_plan *plan)
{
    cudaStream_t stream = bench->device->stream;
    float best = INFINITY;
    for (int i = 0; i < N_TIMINGS; i++) {
        float ms = INFINITY;
        bool ok = note(bench, dt_cuda_compare(stream, bench->ballast, bench->ballast_bytes / sizeof(float),
                                              bench->ballast, 1, bench->differs)) &&
                  note(bench, cudaEventRecord(bench->start, stream)) &&
                  dt_blas_multiply(bench->blas, &plan->gemm, &plan->algorithm, &bench->data) == NULL &&
                  note(bench, cudaEventRecord(bench->stop, stream)) &&
                  note(bench, cudaEventSynchronize(bench->stop)) &&
                  note(bench, cudaEventElapsedTime(&ms, bench->start, bench->stop));
        if (!ok) {
            return INFINITY;
        }
        best = fminf(best, ms);
    }
    return best;
}

/* The fastest offer that matches the reference; with `adopt`, the first that can serve as the reference. */
static dt_product_plan search(test_bench *bench, dt_gemm gemm, int32_t n_rows, bool adopt)
{
    gemm.n_rows = n_rows;
    cublasLtMatmulAlgo_t algorithms[DT_MAX_ALGORITHMS];
    int32_t n_algorithms = dt_blas_propose(bench->blas, &gemm, algorithms);
    dt_product_plan best = {.gemm = gemm, .ms = INFINITY};
    for (int32_t i = 0; i < n_algorithms && !(adopt && isfinite(best.ms)); i++) {
        dt_product_plan plan = {.gemm = gemm, .algorithm = algorithms[i]};
        plan.ms = matches(bench, &plan, adopt) ? time_ms(bench, &plan) : INFINITY;
        best = plan.ms < best.ms ? plan : best;
    }
    return best;
}

dt_status dt_product_tune(dt_product *product, dt_device *device, dt_blas *blas, int32_t n_rows,
                          const dt_gemm_data *data, dt_error *error)
{
    int32_t n_buckets = count_buckets(product, n_rows);
    if (n_buckets <= product->n_buckets) {
        return DT_OK;
    }
    dt_status status = DT_OK;
    test_bench bench = {.device = device, .blas = blas, .data = *data};
    dt_gemm largest = product->shape;
    largest.n_rows = BUCKET_ROWS[n_buckets - 1];
    DT_CHECK(open_bench(&bench, &largest, error));

    if (!isfinite(search(&bench, largest, REFERENCE_ROWS, true).ms)) {
        DT_CHECK(dt_device_finish(device, error));
        DT_CHECK(DT_FAIL(error, DT_ERR_SYSTEM,
                         "cuda:%d: cuBLASLt has no %s product of %d by %d that gives equal rows equal bits; "
                         "try another CUDA release, or use --device cpu",
                         device->index, dt_dtype_name(largest.dtype), largest.n_out, largest.n_in));
    }
    for (int32_t bucket = product->n_buckets; bucket < n_buckets; bucket++) {
        product->plans[bucket] = search(&bench, largest, BUCKET_ROWS[bucket], false);
    }
    DT_CHECK(dt_device_finish(device, error));
    product->n_buckets = n_buckets;
cleanup:
    close_bench(&bench);
    return status;
}

const dt_product_plan *dt_product_choose(const dt_product *product, int32_t n_rows)
{
    const dt_product_plan *best = NULL;
    float best_ms = INFINITY;
    for (int32_t bucket = 0; bucket < product->n_buckets; bucket++) {
        const dt_product_plan *plan = &product->plans[bucket];
        int32_t n_runs = DT_CEIL_DIV(n_rows, plan->gemm.n_rows);
        float ms = (float)n_runs * (plan->ms + RUN_OVERHEAD_MS);
        if (ms < best_ms) {
            best = plan;
            best_ms = ms;
        }
    }
    return best;
}

/* The kernels that make and compare the data on which cuBLASLt's algorithms are tried. */
#include "engine/backend/cuda/block.cuh"
#include "engine/base/hash.h"

constexpr int PROBE_THREADS = 256;
constexpr size_t MAX_BLOCKS = 2048;

static Grid grid_over(size_t count)
{
    return {(int)DT_MIN(DT_CEIL_DIV(count, (size_t)PROBE_THREADS * 16), MAX_BLOCKS)};
}

template <typename Visit> static __device__ void for_each_index(size_t count, Visit visit)
{
    size_t step = (size_t)gridDim.x * PROBE_THREADS;
    for (size_t index = (size_t)blockIdx.x * PROBE_THREADS + threadIdx.x; index < count; index += step) {
        visit(index);
    }
}

static __global__ void fill_kernel(void *data, dt_dtype dtype, size_t count, size_t period, uint64_t seed)
{
    for_each_index(count, [&](size_t index) {
        /* Exponents from -8 to -1 make even short sums round, so that another order gives other bits. */
        uint32_t bits = (uint32_t)dt_hash_mix(seed, index % period);
        dt_dtype_store(dtype, data, index, dt_bits_float((bits & 0x83ffffffU) + (119U << 23)));
    });
}

cudaError_t dt_cuda_fill_seeded(cudaStream_t stream, void *data, dt_dtype dtype, size_t count, size_t period,
                                uint64_t seed)
{
    return launch(stream, fill_kernel, grid_over(count), PROBE_THREADS, data, dtype, count, period, seed);
}

static __global__ void compare_kernel(const float *values, size_t count, const float *pattern, size_t period,
                                      int32_t *differs)
{
    bool found = false;
    for_each_index(count, [&](size_t index) {
        float value = values[index];
        found |= value != value || dt_float_bits(value) != dt_float_bits(pattern[index % period]);
    });
    if (found) {
        *differs = 1;
    }
}

cudaError_t dt_cuda_compare(cudaStream_t stream, const float *values, size_t count, const float *pattern,
                            size_t period, int32_t *differs)
{
    return launch(stream, compare_kernel, grid_over(count), PROBE_THREADS, values, count, pattern, period,
                  differs);
}

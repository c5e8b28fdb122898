/* block.cuh: what all kernels share: the launch, and reductions that have one fixed order. */
#ifndef DT_CUDA_BLOCK_CUH
#define DT_CUDA_BLOCK_CUH

#include "engine/backend/cuda/kernels.h"
#include "engine/base/size.h"

#include <cuda_runtime.h>
#include <math.h>

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;

struct Grid {
    int x, y = 1, z = 1;
};

/* Blocks are one-dimensional and hold whole warps. */
template <typename... Parameters, typename... Arguments>
static cudaError_t launch(cudaStream_t stream, void (*kernel)(Parameters...), Grid grid, int n_threads,
                          Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)grid.x, (unsigned)grid.y, (unsigned)grid.z);
    config.blockDim = dim3((unsigned)n_threads);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

struct Sum {
    __device__ float operator()(float a, float b) const
    {
        return a + b;
    }
};

struct Greatest {
    __device__ float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
    template <typename Integer> __device__ Integer operator()(Integer a, Integer b) const
    {
        return a > b ? a : b;
    }
};

/* Every lane calls it and gets the result. */
template <typename Value, typename Combine> static __device__ Value warp_reduce(Value value, Combine combine)
{
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

/* Every thread calls it and gets the result. It is also a barrier. Zero must be neutral for `combine`. */
template <typename Value, typename Combine> static __device__ Value block_reduce(Value value, Combine combine)
{
    __shared__ Value of_warp[WARP];
    unsigned lane = threadIdx.x % WARP;
    value = warp_reduce(value, combine);
    if (lane == 0) {
        of_warp[threadIdx.x / WARP] = value;
    }
    __syncthreads();
    value = lane < blockDim.x / WARP ? of_warp[lane] : Value(0);
    __syncthreads();
    return warp_reduce(value, combine);
}

/* What RMS norm multiplies by. */
static inline __device__ float inverse_rms(float sum_of_squares, int count, float epsilon)
{
    return 1.0F / sqrtf(sum_of_squares / (float)count + epsilon);
}

#endif

/* cache.cuh: how keys and values lie in the paged cache.
 *
 * A page holds, for each head, keys as [head_dim / PACK][DT_PAGE_SLOTS][PACK] and then values as
 * [DT_PAGE_SLOTS][head_dim]. So loads coalesce when lanes take one key each, and when they share a value. */
#ifndef DT_CUDA_CACHE_CUH
#define DT_CUDA_CACHE_CUH

#include "engine/backend/cuda/block.cuh"

#include <cuda_fp16.h>

constexpr int PACK = 8;

/* N adjacent elements, aligned so that they move in the widest accesses. */
template <dt_dtype DTYPE, int N> struct alignas(DT_MIN(16, (DTYPE == DT_F32 ? 4 : 2) * N)) Pack {
    uint32_t words[DTYPE == DT_F32 ? N : N / 2];

    __device__ float operator[](int i) const
    {
        if constexpr (DTYPE == DT_F32) {
            return __uint_as_float(words[i]);
        } else if constexpr (DTYPE == DT_BF16) {
            return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000U : words[i / 2] << 16);
        } else {
            return __half2float(__ushort_as_half((unsigned short)(words[i / 2] >> (i % 2 * 16))));
        }
    }

    static __device__ Pack &at(const dt_kv &kv, size_t element)
    {
        return *(Pack *)((char *)kv.data + element * (DTYPE == DT_F32 ? 4 : 2));
    }
};

/* The slot that a sequence numbers `slot`, as page × DT_PAGE_SLOTS + index. */
static inline __device__ int paged_slot(const int32_t *pages, int first_page, int slot)
{
    return pages[first_page + slot / DT_PAGE_SLOTS] * DT_PAGE_SLOTS + slot % DT_PAGE_SLOTS;
}

/* Element offsets for one head in one paged slot. */
struct Place {
    size_t key_start, value_start;

    __device__ Place(const dt_kv &kv, int layer, int head, int slot)
    {
        size_t page = (size_t)layer * kv.n_pages + slot / DT_PAGE_SLOTS;
        size_t start = (page * kv.n_kv_heads + head) * (2 * DT_PAGE_SLOTS * kv.head_dim);
        key_start = start + slot % DT_PAGE_SLOTS * PACK;
        value_start = start + (DT_PAGE_SLOTS + slot % DT_PAGE_SLOTS) * kv.head_dim;
    }

    __device__ size_t key(int dim) const
    {
        return key_start + (dim / PACK * (DT_PAGE_SLOTS * PACK) + dim % PACK);
    }

    __device__ size_t value(int dim) const
    {
        return value_start + dim;
    }
};

/* Norms and rotates the queries in place, and writes the keys and values to the cache. */
cudaError_t dt_cuda_store_rows(cudaStream_t stream, const dt_attention &attention);

#endif

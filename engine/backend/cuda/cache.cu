/* The kernels that write the cache. */
#include "engine/backend/cuda/cache.cuh"

constexpr int CACHE_THREADS = 128;

/* One warp takes one query, key or value head of one row. */
static __global__ void store_kernel(dt_attention call)
{
    const dt_kv &kv = call.kv;
    int lane = (int)threadIdx.x % WARP;
    int head = (int)(blockIdx.y * CACHE_THREADS + threadIdx.x) / WARP;
    int n_all_heads = call.n_heads + 2 * kv.n_kv_heads;
    if (head >= n_all_heads) {
        return;
    }
    dt_row row = call.rows[blockIdx.x];
    float *data = call.qkv + ((size_t)blockIdx.x * n_all_heads + head) * kv.head_dim;
    bool is_query = head < call.n_heads;
    Place place(kv, call.layer, is_query ? 0 : (head - call.n_heads) % kv.n_kv_heads,
                paged_slot(call.pages, row.first_page, row.slot));

    if (head >= call.n_heads + kv.n_kv_heads) {
        for (int dim = lane; dim < kv.head_dim; dim += WARP) {
            dt_dtype_store(kv.dtype, kv.data, place.value(dim), data[dim]);
        }
        return;
    }

    const float *norm = is_query ? call.query_norm : call.key_norm;
    float factor = 1.0F;
    if (norm) {
        float squares = 0.0F;
        for (int dim = lane; dim < kv.head_dim; dim += WARP) {
            squares = fmaf(data[dim], data[dim], squares);
        }
        factor = inverse_rms(warp_reduce(squares, Sum()), kv.head_dim, call.norm_epsilon);
        __syncwarp();
    }

    const float *rope = call.rope + (size_t)row.position * kv.head_dim;
    int half_dim = kv.head_dim / 2;
    for (int low = lane; low < half_dim; low += WARP) {
        int high = low + half_dim;
        float x = norm ? data[low] * factor * norm[low] : data[low];
        float y = norm ? data[high] * factor * norm[high] : data[high];
        float turned_x = x * rope[low] - y * rope[high];
        float turned_y = y * rope[low] + x * rope[high];
        if (is_query) {
            data[low] = turned_x;
            data[high] = turned_y;
        } else {
            dt_dtype_store(kv.dtype, kv.data, place.key(low), turned_x);
            dt_dtype_store(kv.dtype, kv.data, place.key(high), turned_y);
        }
    }
}

cudaError_t dt_cuda_store_rows(cudaStream_t stream, const dt_attention &attention)
{
    int n_all_heads = attention.n_heads + 2 * attention.kv.n_kv_heads;
    Grid grid = {attention.n_rows, DT_CEIL_DIV(n_all_heads * WARP, CACHE_THREADS)};
    return launch(stream, store_kernel, grid, CACHE_THREADS, attention);
}

/* A thread carries the same few dimensions through every move, so the moves take effect in order. */
template <dt_dtype DTYPE> static __global__ void move_kernel(dt_kv kv, const dt_kv_move *moves, int n_moves)
{
    using Run = Pack<DTYPE, PACK>;
    int element = (int)(blockIdx.x * CACHE_THREADS + threadIdx.x) * PACK;
    int head = element / kv.head_dim;
    int dim = element % kv.head_dim;
    if (head >= kv.n_kv_heads) {
        return;
    }
    for (int i = 0; i < n_moves; i++) {
        Place from(kv, (int)blockIdx.y, head, __ldg(&moves[i].from));
        Place to(kv, (int)blockIdx.y, head, __ldg(&moves[i].to));
        Run key = Run::at(kv, from.key(dim));
        Run value = Run::at(kv, from.value(dim));
        Run::at(kv, to.key(dim)) = key;
        Run::at(kv, to.value(dim)) = value;
    }
}

cudaError_t dt_cuda_move_slots(cudaStream_t stream, const dt_kv *kv, const dt_kv_move *moves, int32_t n_moves)
{
    Grid grid = {DT_CEIL_DIV(kv->n_kv_heads * kv->head_dim / PACK, CACHE_THREADS), kv->n_layers};
    auto kernel = kv->dtype == DT_F32 ? move_kernel<DT_F32> : move_kernel<DT_F16>;
    return launch(stream, kernel, grid, CACHE_THREADS, *kv, moves, n_moves);
}

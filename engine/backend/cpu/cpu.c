/* Shares each operator's work among threads. No sum is ever split between two of them. */
#include "engine/backend/cpu/cpu.h"

#include "engine/backend/cpu/host.h"
#include "engine/backend/cpu/kernels.h"
#include "engine/base/size.h"

#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum {
    MAX_THREADS = 1024,
    /* Waking the other threads costs about as much as this many multiply-adds. */
    PARALLEL_WORK = 1 << 15,
    /* A matrix is handed out in runs of about this size: long enough to stream, short enough that a slow
     * core does not hold up the rest. */
    RUN_BYTES = 1 << 20
};

typedef struct {
    dt_backend base;
    const dt_kernels *kernels;
    dt_slab *slab;
    int32_t widest_input;
    float *strips; /* DT_BLOCK_ROWS rows of the widest input */
    size_t n_strip_floats;
    float *scores; /* one run for each thread */
    size_t n_score_floats;
    int32_t block_starts[DT_MAX_PASS_ROWS + 1];
} cpu_backend;

static const dt_kernels *supported_kernels(int32_t index)
{
    const dt_kernels *supported[4];
    int32_t n_supported = 0;
#if defined(__x86_64__)
    unsigned leaf[4] = {0};
    bool f16c = __get_cpuid(1, &leaf[0], &leaf[1], &leaf[2], &leaf[3]) && (leaf[2] & bit_F16C);
    bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (avx512 && __builtin_cpu_supports("avx512bf16")) {
        supported[n_supported++] = &dt_kernels_avx512bf16;
    }
    if (avx512) {
        supported[n_supported++] = &dt_kernels_avx512;
    }
    if (avx2) {
        supported[n_supported++] = &dt_kernels_avx2;
    }
#endif
    supported[n_supported++] = &dt_kernels_portable;
    return index >= 0 && index < n_supported ? supported[index] : NULL;
}

const char *dt_cpu_instruction_set(int32_t index)
{
    const dt_kernels *kernels = supported_kernels(index);
    return kernels ? kernels->name : NULL;
}

static void destroy(dt_backend *backend)
{
    cpu_backend *cpu = (cpu_backend *)backend;
    dt_slab_release(cpu->slab);
    dt_host_unmap(cpu->strips);
    dt_host_unmap(cpu->scores);
    free(cpu);
}

static size_t free_bytes(dt_backend *backend)
{
    (void)backend;
    return dt_host_free_bytes();
}

static dt_status allocate(dt_backend *backend, size_t n_bytes, void **data, dt_error *error)
{
    (void)backend;
    *data = dt_host_map(n_bytes);
    return *data ? DT_OK
                 : DT_FAIL(error, DT_ERR_MEMORY, "no memory for a block of %zu MiB; free some or use a smaller batch",
                           n_bytes >> 20);
}

static void release(dt_backend *backend, void *data)
{
    (void)backend;
    dt_host_unmap(data);
}

static void upload(dt_backend *backend, void *data, const void *host, size_t n_bytes)
{
    (void)backend;
    memcpy(data, host, n_bytes);
}

static dt_status finish(dt_backend *backend, dt_error *error)
{
    (void)backend;
    (void)error;
    return DT_OK;
}

static dt_status download(dt_backend *backend, void *host, const void *data, size_t n_bytes, dt_error *error)
{
    memcpy(host, data, n_bytes);
    return finish(backend, error);
}

static dt_status matrix_create(dt_backend *backend, const dt_matrix_source *source, dt_matrix **matrix,
                               dt_error *error)
{
    cpu_backend *cpu = (cpu_backend *)backend;
    cpu->widest_input = DT_MAX(cpu->widest_input, source->n_in);
    return dt_matrix_pack(source, &cpu->slab, backend->n_threads, matrix, error);
}

static void matrix_destroy(dt_backend *backend, dt_matrix *matrix)
{
    (void)backend;
    dt_matrix_destroy(matrix);
}

static dt_status grow(dt_backend *backend, float **floats, size_t *n_floats, size_t n_wanted, dt_error *error)
{
    if (n_wanted > *n_floats) {
        void *grown;
        DT_TRY(allocate(backend, n_wanted * sizeof(float), &grown, error));
        dt_host_unmap(*floats);
        *floats = grown;
        *n_floats = n_wanted;
    }
    return DT_OK;
}

static dt_status reserve(dt_backend *backend, int32_t n_rows, int32_t n_positions, dt_error *error)
{
    (void)n_rows;
    cpu_backend *cpu = (cpu_backend *)backend;
    size_t n_inputs = DT_ROUND_UP((size_t)cpu->widest_input, DT_STRIP) * DT_BLOCK_ROWS;
    size_t n_scores = DT_ROUND_UP((size_t)n_positions, DT_STRIP) * DT_BLOCK_QUERIES * (size_t)backend->n_threads;
    DT_TRY(grow(backend, &cpu->strips, &cpu->n_strip_floats, n_inputs, error));
    return grow(backend, &cpu->scores, &cpu->n_score_floats, n_scores, error);
}

static void embed(dt_backend *backend, const dt_matrix *matrix, const int32_t *tokens, int32_t n_rows, float *out)
{
#pragma omp parallel for num_threads(backend->n_threads) if (n_rows > 1 && n_rows * matrix->n_in > 4096)
    for (int32_t row = 0; row < n_rows; row++) {
        dt_matrix_read_row(matrix, tokens[row], out + (size_t)row * (size_t)matrix->n_in);
    }
}

static void multiply_block(const cpu_backend *cpu, const dt_linear *linear, int32_t first_row, int32_t n_rows)
{
    const dt_matrix *matrix = linear->matrix;
    const int32_t n_threads = cpu->base.n_threads;
    const size_t n_bytes = matrix->panel_bytes * (size_t)matrix->n_panels;
    const int64_t n_runs = DT_MIN(DT_ROUND_UP((int64_t)DT_CEIL_DIV(n_bytes, RUN_BYTES), n_threads), matrix->n_panels);
    const bool few_inputs = n_rows * matrix->n_in < PARALLEL_WORK;

    for (int32_t index = 0; few_inputs && index < n_rows; index++) {
        cpu->kernels->prepare_row(linear, first_row + index, index, n_rows, cpu->strips);
    }
#pragma omp parallel num_threads(n_threads) if (n_bytes * (size_t)n_rows > 4 * (size_t)PARALLEL_WORK)
    {
        if (!few_inputs) {
#pragma omp for
            for (int32_t index = 0; index < n_rows; index++) {
                cpu->kernels->prepare_row(linear, first_row + index, index, n_rows, cpu->strips);
            }
        }
#pragma omp for schedule(dynamic) nowait
        for (int64_t run = 0; run < n_runs; run++) {
            cpu->kernels->multiply(linear, cpu->strips, first_row, n_rows, (int32_t)(matrix->n_panels * run / n_runs),
                                   (int32_t)(matrix->n_panels * (run + 1) / n_runs));
        }
    }
}

static void linear(dt_backend *backend, const dt_linear *call)
{
    const cpu_backend *cpu = (cpu_backend *)backend;
    assert((size_t)call->matrix->n_in * DT_BLOCK_ROWS <= cpu->n_strip_floats);
    for (int32_t row = 0, n_blocks = DT_CEIL_DIV(call->n_rows, DT_BLOCK_ROWS); n_blocks > 0; n_blocks--) {
        int32_t n_rows = DT_CEIL_DIV(call->n_rows - row, n_blocks);
        multiply_block(cpu, call, row, n_rows);
        row += n_rows;
    }
}

static void attention(dt_backend *backend, const dt_attention *call)
{
    cpu_backend *cpu = (cpu_backend *)backend;
    const int32_t n_kv_heads = call->kv.n_kv_heads;
    const int32_t block_rows = DT_MAX(DT_BLOCK_QUERIES * n_kv_heads / call->n_heads, 1);
    const size_t thread_floats = cpu->n_score_floats / (size_t)backend->n_threads;
    assert((size_t)call->n_positions * DT_BLOCK_QUERIES <= thread_floats);

    int32_t *starts = cpu->block_starts;
    int32_t n_blocks = 0;
    int64_t n_keys = 0;
    for (int32_t row = 0; row < call->n_rows; row++) {
        if (row == 0 || call->rows[row].first_page != call->rows[row - 1].first_page ||
            row - starts[n_blocks - 1] == block_rows) {
            starts[n_blocks++] = row;
        }
        n_keys += call->rows[row].position + 1;
    }
    starts[n_blocks] = call->n_rows;

#pragma omp parallel num_threads(backend->n_threads) if (n_keys * call->n_heads * call->kv.head_dim > PARALLEL_WORK)
    {
        /* By head, so that two threads seldom write to one cache line. */
#pragma omp for
        for (int32_t task = 0; task < n_kv_heads * call->n_rows; task++) {
            cpu->kernels->store_head(call, task % call->n_rows, task / call->n_rows);
        }
        float *scores = cpu->scores + (size_t)omp_get_thread_num() * thread_floats;
#pragma omp for schedule(dynamic) nowait
        for (int32_t task = 0; task < n_kv_heads * n_blocks; task++) {
            int32_t block = task % n_blocks;
            cpu->kernels->attend(call, starts[block], starts[block + 1] - starts[block], task / n_blocks, scores);
        }
    }
}

DT_INLINE void move_slot(size_t element_bytes, size_t head_dim, const char *from, size_t from_index, char *to,
                         size_t to_index)
{
    for (size_t at = 0; at < head_dim * DT_PAGE_SLOTS; at += DT_PAGE_SLOTS) {
        memmove(to + (at + to_index) * element_bytes, from + (at + from_index) * element_bytes, element_bytes);
    }
    size_t value_bytes = head_dim * element_bytes;
    memmove(to + (DT_PAGE_SLOTS + to_index) * value_bytes, from + (DT_PAGE_SLOTS + from_index) * value_bytes, value_bytes);
}

static void kv_move(dt_backend *backend, const dt_kv *kv, const dt_kv_move *moves, int32_t n_moves)
{
#pragma omp parallel for num_threads(backend->n_threads) if (kv->n_layers * kv->n_kv_heads > 32)
    for (int32_t task = 0; task < kv->n_layers * kv->n_kv_heads; task++) {
        int32_t layer = task / kv->n_kv_heads;
        for (const dt_kv_move *move = moves; move < moves + n_moves; move++) {
            const char *from = dt_kv_head(kv, layer, move->from / DT_PAGE_SLOTS, task % kv->n_kv_heads);
            char *to = dt_kv_head(kv, layer, move->to / DT_PAGE_SLOTS, task % kv->n_kv_heads);
            size_t from_index = (size_t)(move->from % DT_PAGE_SLOTS);
            size_t to_index = (size_t)(move->to % DT_PAGE_SLOTS);
            if (kv->dtype == DT_F32) {
                move_slot(4, (size_t)kv->head_dim, from, from_index, to, to_index);
            } else {
                move_slot(2, (size_t)kv->head_dim, from, from_index, to, to_index);
            }
        }
    }
}

static bool worth_sharing(const dt_logits *logits)
{
    return logits->n_rows > 1 && (int64_t)logits->n_rows * logits->n_tokens > PARALLEL_WORK;
}

static void sample(dt_backend *backend, const dt_logits *logits, int32_t *tokens)
{
    const dt_kernels *kernels = ((cpu_backend *)backend)->kernels;
#pragma omp parallel for num_threads(backend->n_threads) if (worth_sharing(logits))
    for (int32_t row = 0; row < logits->n_rows; row++) {
        tokens[row] = kernels->sample(logits->logits + (size_t)row * (size_t)logits->row_stride, logits->n_tokens,
                                      &logits->choices[row]);
    }
}

static void top_k(dt_backend *backend, const dt_logits *logits, int32_t k, dt_candidate *candidates)
{
    const dt_kernels *kernels = ((cpu_backend *)backend)->kernels;
#pragma omp parallel for num_threads(backend->n_threads) if (worth_sharing(logits))
    for (int32_t row = 0; row < logits->n_rows; row++) {
        kernels->top_k(logits->logits + (size_t)row * (size_t)logits->row_stride, logits->n_tokens,
                       &logits->choices[row], k, candidates + (size_t)row * (size_t)k);
    }
}

static void run(dt_backend *backend, uint64_t key, void (*queue)(void *context), void *context)
{
    (void)backend;
    (void)key;
    queue(context);
}

static const dt_backend_ops ops = {
    .destroy = destroy,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .finish = finish,
    .matrix_create = matrix_create,
    .matrix_destroy = matrix_destroy,
    .reserve = reserve,
    .embed = embed,
    .linear = linear,
    .attention = attention,
    .kv_move = kv_move,
    .sample = sample,
    .top_k = top_k,
    .run = run,
};

dt_status dt_cpu_create(const char *instruction_set, int32_t n_threads, dt_backend **backend, dt_error *error)
{
    const char *wanted = instruction_set ? instruction_set : getenv("DRAFTUNE_CPU");
    const dt_kernels *kernels = supported_kernels(0);
    for (int32_t index = 1; kernels && wanted && *wanted && strcmp(kernels->name, wanted) != 0; index++) {
        kernels = supported_kernels(index);
    }
    if (!kernels) {
        return DT_FAIL(error, DT_ERR_USAGE, "this processor cannot run the instruction set '%s'; its best is '%s'",
                       wanted, dt_cpu_instruction_set(0));
    }
    if (n_threads < 0 || n_threads > MAX_THREADS) {
        return DT_FAIL(error, DT_ERR_USAGE, "%d threads were asked for; the limit is %d", n_threads, MAX_THREADS);
    }
    cpu_backend *cpu = DT_NEW(cpu_backend, 1);
    if (!cpu) {
        return DT_FAIL_MEMORY(error);
    }
    cpu->kernels = kernels;
    cpu->base = (dt_backend){.ops = &ops, .device = "cpu", .n_threads = n_threads ? n_threads : dt_host_core_count()};
    dt_host_processor_name(cpu->base.hardware, sizeof cpu->base.hardware);
    snprintf(cpu->base.driver, sizeof cpu->base.driver, "%s", kernels->name);
    *backend = &cpu->base;
    return DT_OK;
}

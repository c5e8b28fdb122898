#include "engine/model/forward.h"

#include "engine/base/hash.h"
#include "engine/base/size.h"
#include "engine/formats/rope.h"

#include <stdlib.h>

struct dt_forward {
    const dt_model *model;
    dt_backend *backend;
    dt_forward_limits limits;
    const dt_readout *readout; /* of the chunk being run */
    void *host_memory;
    dt_chunk host;

    /* On the device, all but the cache in one block. */
    void *memory;
    dt_chunk device;
    dt_kv kv;
    float *rope, *hidden, *qkv, *mixed, *gated, *logits;
    void *results;
};

/* Hands out consecutive pieces of a block. With no block, it only measures. */
typedef struct {
    char *block;
    size_t n_bytes;
} carver;

static void *carve(carver *from, int64_t count, size_t item_bytes)
{
    char *piece = from->block ? from->block + from->n_bytes : NULL;
    from->n_bytes += DT_ROUND_UP((size_t)count * item_bytes, 256);
    return piece;
}

static void carve_chunk(carver *from, const dt_forward_limits *limits, dt_chunk *chunk)
{
    chunk->tokens = carve(from, limits->n_rows, sizeof *chunk->tokens);
    chunk->rows = carve(from, limits->n_rows, sizeof *chunk->rows);
    chunk->outputs = carve(from, limits->n_outputs, sizeof *chunk->outputs);
    chunk->choices = carve(from, limits->n_outputs, sizeof *chunk->choices);
    chunk->pages = carve(from, limits->n_pages, sizeof *chunk->pages);
    chunk->tails = carve(from, (int64_t)limits->n_rows * DT_MAX_TAIL, sizeof *chunk->tails);
    chunk->moves = carve(from, limits->n_rows, sizeof *chunk->moves);
}

static size_t carve_device(dt_forward *forward)
{
    const dt_config *config = &forward->model->config;
    const dt_forward_limits *limits = &forward->limits;
    const int64_t n_rows = limits->n_rows;
    carver from = {.block = forward->memory};
    carve_chunk(&from, limits, &forward->device);
    forward->rope = carve(&from, (int64_t)limits->n_positions * config->head_dim, sizeof(float));
    forward->hidden = carve(&from, n_rows * config->hidden_size, sizeof(float));
    forward->qkv =
        carve(&from, n_rows * (config->n_heads + 2 * config->n_kv_heads) * config->head_dim, sizeof(float));
    forward->mixed = carve(&from, n_rows * config->n_heads * config->head_dim, sizeof(float));
    forward->gated = carve(&from, n_rows * config->ffn_size, sizeof(float));
    forward->logits = carve(&from, (int64_t)limits->n_outputs * config->vocab_size, sizeof(float));
    forward->results = carve(&from, (int64_t)limits->n_outputs * DT_MAX_TOP_K, sizeof(dt_candidate));
    return from.n_bytes;
}

static dt_forward describe(const dt_model *model, const dt_forward_limits *limits)
{
    const dt_config *config = &model->config;
    return (dt_forward){
        .model = model,
        .backend = model->backend,
        .limits = *limits,
        .kv = {.dtype = model->dtype,
               .n_layers = config->n_layers,
               .n_pages = limits->n_pages,
               .n_kv_heads = config->n_kv_heads,
               .head_dim = config->head_dim},
    };
}

static size_t cache_bytes(const dt_kv *kv)
{
    return dt_size_mul(dt_kv_page_bytes(kv), (size_t)kv->n_layers * (size_t)kv->n_pages);
}

size_t dt_forward_bytes(const dt_model *model, const dt_forward_limits *limits)
{
    dt_forward sketch = describe(model, limits);
    return carve_device(&sketch) + DT_MIN(cache_bytes(&sketch.kv), SIZE_MAX / 4);
}

dt_status dt_forward_create(const dt_model *model, const dt_forward_limits *limits, dt_forward **forward,
                            dt_error *error)
{
    dt_status status;
    dt_backend *backend = model->backend;
    const int64_t n_rope = (int64_t)limits->n_positions * model->config.head_dim;
    float *rope = DT_NEW(float, n_rope);
    dt_forward *made = DT_NEW(dt_forward, 1);
    if (!rope || !made) {
        DT_CHECK(DT_FAIL_MEMORY(error));
    }
    *made = describe(model, limits);
    carver host = {0};
    carve_chunk(&host, limits, &made->host);
    made->host_memory = malloc(host.n_bytes);
    if (!made->host_memory) {
        DT_CHECK(DT_FAIL_MEMORY(error));
    }
    carve_chunk(&(carver){.block = made->host_memory}, limits, &made->host);

    DT_CHECK(backend->ops->allocate(backend, carve_device(made), &made->memory, error));
    carve_device(made);
    DT_CHECK(backend->ops->allocate(backend, cache_bytes(&made->kv), &made->kv.data, error));
    DT_CHECK(backend->ops->reserve(backend, limits->n_rows, limits->n_positions, error));
    dt_rope_table(&model->config, limits->n_positions, rope);
    backend->ops->upload(backend, made->rope, rope, (size_t)n_rope * sizeof *rope);
    *forward = made;
    made = NULL;
cleanup:
    dt_forward_destroy(made);
    free(rope);
    return status;
}

void dt_forward_destroy(dt_forward *forward)
{
    if (forward && forward->backend) {
        forward->backend->ops->release(forward->backend, forward->memory);
        forward->backend->ops->release(forward->backend, forward->kv.data);
        free(forward->host_memory);
    }
    free(forward);
}

dt_chunk *dt_forward_chunk(dt_forward *forward)
{
    return &forward->host;
}

static dt_linear projection_call(const dt_forward *forward, const dt_projection *projection, const float *in,
                                 float *out)
{
    return (dt_linear){
        .matrix = projection->matrix,
        .n_rows = forward->host.n_rows,
        .in = in,
        .norm = projection->norm,
        .norm_epsilon = forward->model->config.norm_epsilon,
        .bias = projection->bias,
        .accumulate = out == forward->hidden,
        .out = out,
    };
}

/* A projection into `hidden` adds to the residual stream. */
static void project(const dt_forward *forward, const dt_projection *projection, const float *in, float *out)
{
    dt_linear call = projection_call(forward, projection, in, out);
    forward->backend->ops->linear(forward->backend, &call);
}

static void queue_layer(const dt_forward *forward, int32_t index)
{
    const dt_config *config = &forward->model->config;
    const dt_layer *layer = &forward->model->layers[index];
    const dt_attention attention = {
        .n_rows = forward->host.n_rows,
        .rows = forward->device.rows,
        .pages = forward->device.pages,
        .tails = forward->device.tails,
        .kv = forward->kv,
        .layer = index,
        .n_heads = config->n_heads,
        .window = config->window[index],
        .n_positions = forward->limits.n_positions,
        .rope = forward->rope,
        .query_norm = layer->query_norm,
        .key_norm = layer->key_norm,
        .norm_epsilon = config->norm_epsilon,
        .qkv = forward->qkv,
        .out = forward->mixed,
    };
    project(forward, &layer->qkv, forward->hidden, forward->qkv);
    forward->backend->ops->attention(forward->backend, &attention);
    if (index + 1 < config->n_layers || forward->host.n_outputs > 0) {
        project(forward, &layer->output, forward->mixed, forward->hidden);
        project(forward, &layer->gate_up, forward->hidden, forward->gated);
        project(forward, &layer->down, forward->gated, forward->hidden);
    }
}

static void queue_readout(const dt_forward *forward)
{
    dt_backend *backend = forward->backend;
    const dt_logits logits = {
        .n_rows = forward->host.n_outputs,
        .n_tokens = forward->readout->n_tokens,
        .row_stride = forward->model->config.vocab_size,
        .logits = forward->logits,
        .choices = forward->device.choices,
    };
    dt_linear head = projection_call(forward, &forward->model->head, forward->hidden, forward->logits);
    head.n_rows = forward->host.n_outputs;
    head.in_rows = forward->device.outputs;
    backend->ops->linear(backend, &head);
    if (forward->readout->kind == DT_READ_SAMPLE) {
        backend->ops->sample(backend, &logits, forward->results);
    } else if (forward->readout->kind == DT_READ_TOP_K) {
        backend->ops->top_k(backend, &logits, forward->readout->k, forward->results);
    }
}

static void queue_pass(void *context)
{
    const dt_forward *forward = context;
    forward->backend->ops->embed(forward->backend, forward->model->embedding, forward->device.tokens,
                                 forward->host.n_rows, forward->hidden);
    for (int32_t layer = 0; layer < forward->model->config.n_layers; layer++) {
        queue_layer(forward, layer);
    }
    if (forward->host.n_outputs > 0) {
        queue_readout(forward);
    }
}

static void upload(dt_backend *backend, void *device, const void *host, int32_t count, size_t item_bytes)
{
    if (count > 0) {
        backend->ops->upload(backend, device, host, (size_t)count * item_bytes);
    }
}

#define UPLOAD(forward, array, count)                                                                 \
    upload((forward)->backend, (forward)->device.array, (forward)->host.array, (forward)->host.count, \
           sizeof *(forward)->host.array)

void dt_forward_move(dt_forward *forward)
{
    if (forward->host.n_moves > 0) {
        UPLOAD(forward, moves, n_moves);
        forward->backend->ops->kv_move(forward->backend, &forward->kv, forward->device.moves,
                                       forward->host.n_moves);
        forward->host.n_moves = 0;
    }
}

dt_status dt_forward_run(dt_forward *forward, dt_readout *readout, dt_error *error)
{
    dt_backend *backend = forward->backend;
    dt_chunk *chunk = &forward->host;
    dt_forward_move(forward);
    UPLOAD(forward, tokens, n_rows);
    UPLOAD(forward, rows, n_rows);
    UPLOAD(forward, outputs, n_outputs);
    UPLOAD(forward, choices, n_outputs);
    UPLOAD(forward, pages, n_pages);
    UPLOAD(forward, tails, n_tails);

    const int32_t variant[] = {chunk->n_rows, chunk->n_outputs, (int32_t)readout->kind, readout->n_tokens,
                               readout->k};
    forward->readout = readout;
    backend->ops->run(backend, dt_hash_bytes((uintptr_t)forward, variant, sizeof variant), queue_pass,
                      forward);
    forward->readout = NULL;

    size_t n_bytes =
        (size_t)chunk->n_outputs *
        (readout->kind == DT_READ_LOGITS  ? (size_t)forward->model->config.vocab_size * sizeof(float)
         : readout->kind == DT_READ_TOP_K ? (size_t)readout->k * sizeof(dt_candidate)
                                          : sizeof(int32_t));
    chunk->n_rows = chunk->n_outputs = chunk->n_pages = chunk->n_tails = 0;
    if (n_bytes == 0) {
        return backend->ops->finish(backend, error);
    }
    void *results = readout->results;
    readout->results = (char *)results + n_bytes;
    return backend->ops->download(backend, results,
                                  readout->kind == DT_READ_LOGITS ? forward->logits : forward->results,
                                  n_bytes, error);
}

dt_status dt_forward_make_up_cache(dt_forward *forward, dt_error *error)
{
    const size_t total_bytes = cache_bytes(&forward->kv);
    const size_t block_bytes = DT_MIN(total_bytes, (size_t)1 << 20);
    void *block = malloc(block_bytes);
    if (!block) {
        return DT_FAIL_MEMORY(error);
    }
    dt_model_make_up(forward->kv.dtype, block, block_bytes / dt_dtype_bytes(forward->kv.dtype));
    for (size_t at = 0; at < total_bytes; at += block_bytes) {
        forward->backend->ops->upload(forward->backend, (char *)forward->kv.data + at, block,
                                      DT_MIN(block_bytes, total_bytes - at));
    }
    free(block);
    return forward->backend->ops->finish(forward->backend, error);
}

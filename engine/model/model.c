#include "engine/model/model.h"

#include "engine/base/hash.h"
#include "engine/base/size.h"
#include "engine/formats/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

enum { NAME_BYTES = 96 };

typedef struct {
    dt_model *model;
    dt_checkpoint *checkpoint; /* NULL for random weights */
    void *made_up;             /* random weights: as large as the largest tensor, and behind all of them */
    char prefix[32];
    dt_error *error;
} loader;

/* The modules whose weights are stacked into one projection. */
typedef struct {
    const char *modules[3];
    int32_t n_rows[3];
    int32_t n_in;
    const char *norm;
    bool bias, gated;
} projection_spec;

void dt_model_make_up(dt_dtype dtype, void *values, size_t count)
{
    const size_t period = 1000003;
    for (size_t at = 0; at < DT_MIN(count, period); at++) {
        dt_dtype_store(dtype, values, at, (float)(int16_t)dt_hash_mix(1, at) * (0.035F / 32768));
    }
    size_t value_bytes = dt_dtype_bytes(dtype);
    for (size_t at = period; at < count; at += period) {
        memcpy((char *)values + at * value_bytes, values, DT_MIN(period, count - at) * value_bytes);
    }
}

static dt_status take(loader *load, const char *module, const char *kind, int32_t n_rows, int32_t n_columns,
                      dt_tensor *tensor)
{
    if (!load->checkpoint) {
        dt_dtype dtype = load->model->config.dtype;
        *tensor = (dt_tensor){dtype, load->made_up,
                              (size_t)DT_MAX(n_rows, 1) * (size_t)n_columns * dt_dtype_bytes(dtype)};
        return DT_OK;
    }
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", load->prefix, module, kind);
    return dt_checkpoint_take(load->checkpoint, name, n_rows, n_columns, tensor, load->error);
}

/* Joins one vector from each module, as F32 on the device. */
static dt_status load_vector(loader *load, const char *const modules[3], const int32_t sizes[3],
                             const char *kind, float **vector)
{
    dt_status status = DT_OK;
    dt_backend *backend = load->model->backend;
    const bool unit = !load->checkpoint && strcmp(kind, "weight") == 0;
    size_t count = 0;
    void *data = NULL;
    float *values = DT_NEW(float, (int64_t)sizes[0] + sizes[1] + sizes[2]);
    if (!values) {
        return DT_FAIL_MEMORY(load->error);
    }
    for (int part = 0; part < 3 && modules[part]; part++) {
        dt_tensor tensor;
        DT_CHECK(take(load, modules[part], kind, 0, sizes[part], &tensor));
        for (size_t at = 0; at < (size_t)sizes[part]; at++) {
            values[count++] = unit ? 1 : dt_dtype_load(tensor.dtype, tensor.data, at);
        }
    }
    DT_CHECK(backend->ops->allocate(backend, count * sizeof *values, &data, load->error));
    backend->ops->upload(backend, data, values, count * sizeof *values);
    *vector = data;
cleanup:
    free(values);
    return status;
}

static dt_status load_norm(loader *load, const char *module, int32_t size, float **norm)
{
    return load_vector(load, (const char *[3]){module}, (int32_t[3]){size}, "weight", norm);
}

static dt_status load_projection(loader *load, const projection_spec *spec, dt_projection *projection)
{
    dt_model *model = load->model;
    dt_tensor tensors[3];
    dt_matrix_source source = {.n_in = spec->n_in, .gated = spec->gated};
    for (int part = 0; part < 3 && spec->modules[part]; part++) {
        DT_TRY(take(load, spec->modules[part], "weight", spec->n_rows[part], spec->n_in, &tensors[part]));
        if (tensors[part].dtype != tensors[0].dtype) {
            return DT_FAIL(load->error, DT_ERR_INPUT, "%s%s is %s but %s is %s; save the model in one type",
                           load->prefix, spec->modules[part], dt_dtype_name(tensors[part].dtype),
                           spec->modules[0], dt_dtype_name(tensors[0].dtype));
        }
        source.dtype = tensors[part].dtype;
        source.parts[source.n_parts++] = (dt_matrix_part){tensors[part].data, spec->n_rows[part]};
        model->weight_bytes += tensors[part].n_bytes;
    }
    DT_TRY(model->backend->ops->matrix_create(model->backend, &source, &projection->matrix, load->error));
    for (int part = 0; load->checkpoint && part < source.n_parts; part++) {
        dt_checkpoint_evict(&tensors[part]);
    }
    if (spec->norm) {
        DT_TRY(load_norm(load, spec->norm, spec->n_in, &projection->norm));
    }
    return spec->bias ? load_vector(load, spec->modules, spec->n_rows, "bias", &projection->bias) : DT_OK;
}

static dt_status load_layer(loader *load, int32_t index)
{
    const dt_config *config = &load->model->config;
    dt_layer *layer = &load->model->layers[index];
    const int32_t hidden = config->hidden_size;
    const int32_t ffn = config->ffn_size;
    const int32_t queries = config->n_heads * config->head_dim;
    const int32_t keys = config->n_kv_heads * config->head_dim;
    const projection_spec qkv = {.modules = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                 .n_rows = {queries, keys, keys},
                                 .n_in = hidden,
                                 .norm = "input_layernorm",
                                 .bias = config->qkv_bias};
    const projection_spec output = {
        .modules = {"self_attn.o_proj"}, .n_rows = {hidden}, .n_in = queries, .bias = config->output_bias};
    const projection_spec gate_up = {.modules = {"mlp.gate_proj", "mlp.up_proj"},
                                     .n_rows = {ffn, ffn},
                                     .n_in = hidden,
                                     .norm = "post_attention_layernorm",
                                     .bias = config->mlp_bias,
                                     .gated = true};
    const projection_spec down = {
        .modules = {"mlp.down_proj"}, .n_rows = {hidden}, .n_in = ffn, .bias = config->mlp_bias};

    snprintf(load->prefix, sizeof load->prefix, "model.layers.%d.", index);
    DT_TRY(load_projection(load, &qkv, &layer->qkv));
    DT_TRY(load_projection(load, &output, &layer->output));
    DT_TRY(load_projection(load, &gate_up, &layer->gate_up));
    DT_TRY(load_projection(load, &down, &layer->down));
    if (config->qk_norm) {
        DT_TRY(load_norm(load, "self_attn.q_norm", config->head_dim, &layer->query_norm));
        DT_TRY(load_norm(load, "self_attn.k_norm", config->head_dim, &layer->key_norm));
    }
    return DT_OK;
}

static dt_status load_vocabulary(loader *load)
{
    dt_model *model = load->model;
    const dt_config *config = &model->config;
    projection_spec spec = {
        .modules = {"model.embed_tokens"}, .n_rows = {config->vocab_size}, .n_in = config->hidden_size};
    bool tied = config->tied_embeddings;
    load->prefix[0] = '\0';

    /* Tied models may store the head all the same. As in transformers, one that differs is used. */
    if (tied && load->checkpoint && dt_checkpoint_has(load->checkpoint, "lm_head.weight")) {
        dt_tensor embedding;
        dt_tensor head;
        DT_TRY(take(load, spec.modules[0], "weight", spec.n_rows[0], spec.n_in, &embedding));
        DT_TRY(take(load, "lm_head", "weight", spec.n_rows[0], spec.n_in, &head));
        tied = head.dtype == embedding.dtype && memcmp(head.data, embedding.data, head.n_bytes) == 0;
        dt_checkpoint_evict(&head);
    }
    dt_projection embedding = {0};
    dt_status status = load_projection(load, &spec, &embedding);
    model->embedding = embedding.matrix;
    DT_TRY(status);

    size_t unread_bytes = tied ? 0 : model->weight_bytes;
    if (tied) {
        model->head.matrix = model->embedding;
    } else {
        spec.modules[0] = "lm_head";
        DT_TRY(load_projection(load, &spec, &model->head));
    }
    model->pass_bytes = model->weight_bytes - unread_bytes;
    return load_norm(load, "model.norm", config->hidden_size, &model->head.norm);
}

static dt_status check_room(const dt_model *model, const char *path, dt_error *error)
{
    const dt_config *config = &model->config;
    double layer_rows =
        2.0 * (config->n_heads + config->n_kv_heads) * config->head_dim + 3.0 * config->ffn_size;
    double n_rows =
        config->n_layers * layer_rows + (config->tied_embeddings ? 1.0 : 2.0) * config->vocab_size;
    double needed_bytes = n_rows * config->hidden_size * (double)dt_dtype_bytes(model->dtype);
    double free_bytes = (double)model->backend->ops->free_bytes(model->backend);
    if (needed_bytes > free_bytes) {
        return DT_FAIL(
            error, DT_ERR_MEMORY,
            "%s needs %.1f GB for its weights but %s has %.1f GB free; use a smaller model or another device",
            path, needed_bytes / 1e9, model->backend->device, free_bytes / 1e9);
    }
    return DT_OK;
}

static dt_status open_weights(loader *load, const char *path, bool random_weights)
{
    dt_model *model = load->model;
    const dt_config *config = &model->config;
    const int32_t queries = config->n_heads * config->head_dim;
    dt_tensor first;
    if (!random_weights) {
        DT_TRY(dt_checkpoint_open(path, &load->checkpoint, load->error));
    }
    DT_TRY(take(load, "model.layers.0.self_attn.q_proj", "weight", queries, config->hidden_size, &first));
    model->dtype = first.dtype;
    model->fingerprint =
        dt_hash_mix(dt_config_fingerprint(config),
                    random_weights ? model->dtype : dt_checkpoint_fingerprint(load->checkpoint));
    DT_TRY(check_room(model, path, load->error));
    if (random_weights) {
        int64_t count =
            (int64_t)DT_MAX(DT_MAX(config->vocab_size, config->ffn_size), queries) * config->hidden_size;
        load->made_up = dt_array_create(count, dt_dtype_bytes(model->dtype));
        if (!load->made_up) {
            return DT_FAIL_MEMORY(load->error);
        }
        dt_model_make_up(model->dtype, load->made_up, (size_t)count);
    }
    return DT_OK;
}

dt_status dt_model_load(dt_backend *backend, const char *path, bool random_weights,
                        const dt_progress *progress, dt_model **model, dt_error *error)
{
    dt_status status;
    loader load = {.model = DT_NEW(dt_model, 1), .error = error};
    if (!load.model) {
        return DT_FAIL_MEMORY(error);
    }
    load.model->backend = backend;
    DT_CHECK(dt_config_load(path, &load.model->config, error));
    DT_CHECK(open_weights(&load, path, random_weights));
    DT_CHECK(load_vocabulary(&load));

    const int32_t n_layers = load.model->config.n_layers;
    size_t vocabulary_bytes = load.model->weight_bytes;
    for (int32_t layer = 0; layer < n_layers; layer++) {
        DT_CHECK(load_layer(&load, layer));
        dt_progress_report(progress, "loading weights", (layer + 1.0) / n_layers);
    }
    load.model->pass_bytes += load.model->weight_bytes - vocabulary_bytes;

    const char *unused = load.checkpoint ? dt_checkpoint_unused(load.checkpoint) : NULL;
    if (unused) {
        DT_CHECK(DT_FAIL(
            error, DT_ERR_INPUT,
            "%s holds the tensor %s, which its config.json gives no part; check that they belong together",
            path, unused));
    }
    DT_CHECK(backend->ops->finish(backend, error));
    *model = load.model;
    load.model = NULL;
cleanup:
    dt_model_destroy(load.model);
    dt_checkpoint_destroy(load.checkpoint);
    free(load.made_up);
    return status;
}

static void release_projection(dt_backend *backend, dt_projection *projection)
{
    backend->ops->matrix_destroy(backend, projection->matrix);
    backend->ops->release(backend, projection->norm);
    backend->ops->release(backend, projection->bias);
}

void dt_model_destroy(dt_model *model)
{
    if (!model) {
        return;
    }
    dt_backend *backend = model->backend;
    for (dt_layer *layer = model->layers; layer < model->layers + DT_MAX_LAYERS && layer->qkv.matrix;
         layer++) {
        release_projection(backend, &layer->qkv);
        release_projection(backend, &layer->output);
        release_projection(backend, &layer->gate_up);
        release_projection(backend, &layer->down);
        backend->ops->release(backend, layer->query_norm);
        backend->ops->release(backend, layer->key_norm);
    }
    if (model->embedding != model->head.matrix) {
        backend->ops->matrix_destroy(backend, model->embedding);
    }
    release_projection(backend, &model->head);
    free(model);
}

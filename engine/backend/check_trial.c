#include "engine/backend/check_trial.h"

#include "engine/base/hash.h"
#include "engine/base/size.h"

#include <assert.h>
#include <math.h>

enum { GUARD_BYTES = 256, POISON = 0xff /* bytes of which make a NaN in every dtype */ };

/* Shares of the largest expected value, each several times the worst that rounding causes in the cases. */
static const float TOLERANCE[DT_N_DTYPES] = {[DT_F32] = 2e-5F, [DT_F16] = 2e-3F, [DT_BF16] = 1.5e-2F};

void *dt_trial_host(dt_trial *trial, int32_t count, size_t item_bytes)
{
    size_t n_bytes = DT_ROUND_UP((size_t)count * item_bytes, 16);
    assert(n_bytes <= DT_TRIAL_HOST_BYTES - trial->host_used_bytes);
    char *memory = trial->host + trial->host_used_bytes;
    trial->host_used_bytes += n_bytes;
    return memset(memory, 0, n_bytes);
}

float *dt_trial_floats(dt_trial *trial, int32_t count, float centre, float spread)
{
    float *values = dt_trial_host(trial, count, sizeof *values);
    for (int32_t i = 0; i < count; i++) {
        values[i] = centre + spread * (float)(2 * dt_random_unit(&trial->random) - 1);
    }
    return values;
}

void *dt_trial_allocate(dt_trial *trial, dt_backend *backend, size_t n_bytes)
{
    void *memory = NULL;
    if (trial->status == DT_OK) {
        trial->status =
            backend->ops->allocate(backend, GUARD_BYTES + n_bytes + GUARD_BYTES, &memory, trial->error);
    }
    if (trial->status != DT_OK) {
        return NULL;
    }
    char guard[GUARD_BYTES];
    memset(guard, POISON, sizeof guard);
    char *data = (char *)memory + GUARD_BYTES;
    backend->ops->upload(backend, memory, guard, sizeof guard);
    backend->ops->upload(backend, data + n_bytes, guard, sizeof guard);
    assert(trial->n_buffers < DT_TRIAL_BUFFERS);
    trial->buffers[trial->n_buffers++] =
        (dt_trial_buffer){.backend = backend, .data = data, .n_bytes = n_bytes};
    return data;
}

static void fill(const dt_trial_buffer *buffer, const void *contents)
{
    buffer->backend->ops->upload(buffer->backend, buffer->data, contents, buffer->n_bytes);
}

void *dt_trial_put(dt_trial *trial, dt_backend *backend, const void *contents, int32_t count,
                   size_t item_bytes)
{
    void *data = contents ? dt_trial_allocate(trial, backend, (size_t)count * item_bytes) : NULL;
    if (data) {
        dt_trial_buffer *buffer = &trial->buffers[trial->n_buffers - 1];
        buffer->contents = contents;
        fill(buffer, contents);
    }
    return data;
}

void *dt_trial_poison(dt_trial *trial, dt_backend *backend, int32_t count, size_t item_bytes)
{
    void *contents = memset(dt_trial_host(trial, count, item_bytes), POISON, (size_t)count * item_bytes);
    return dt_trial_put(trial, backend, contents, count, item_bytes);
}

static const dt_trial_buffer *buffer_at(const dt_trial *trial, const void *data)
{
    int32_t i = 0;
    while (i < trial->n_buffers && trial->buffers[i].data != data) {
        i++;
    }
    assert(i < trial->n_buffers);
    return &trial->buffers[i];
}

static void download(dt_trial *trial, dt_backend *backend, void *host, const void *data, size_t n_bytes)
{
    if (trial->status == DT_OK) {
        trial->status = backend->ops->download(backend, host, data, n_bytes, trial->error);
    }
}

void *dt_trial_get(dt_trial *trial, const void *data, int32_t count, size_t item_bytes)
{
    void *host = dt_trial_host(trial, count, item_bytes);
    if (trial->status == DT_OK) {
        const dt_trial_buffer *buffer = buffer_at(trial, data);
        assert(buffer->n_bytes == (size_t)count * item_bytes);
        download(trial, buffer->backend, host, data, buffer->n_bytes);
        if (buffer->backend == trial->tested) {
            trial->fingerprint = dt_hash_bytes(trial->fingerprint, host, buffer->n_bytes);
        }
    }
    return host;
}

bool dt_trial_reserve(dt_trial *trial, dt_backend *backend, int32_t n_rows, int32_t n_positions)
{
    if (trial->status == DT_OK) {
        trial->status = backend->ops->reserve(backend, n_rows, n_positions, trial->error);
    }
    return trial->status == DT_OK;
}

void dt_trial_run(dt_trial *trial, bool replay, void (*queue)(void *context), void *context,
                  const void *input, const void *output)
{
    if (trial->status != DT_OK) {
        return;
    }
    if (!replay) {
        queue(context);
        return;
    }
    const dt_trial_buffer *in = buffer_at(trial, input);
    const dt_trial_buffer *out = buffer_at(trial, output);
    const void *zeros = dt_trial_host(trial, 1, in->n_bytes);
    uint64_t key = ++trial->n_keys;
    for (int32_t use = 0; use < 3; use++) {
        fill(in, use < 2 ? zeros : in->contents);
        fill(out, out->contents);
        in->backend->ops->run(in->backend, key, queue, context);
    }
}

void dt_trial_near(dt_trial *trial, const char *what, dt_dtype dtype, const float *found,
                   const float *expected, int32_t count)
{
    float largest = 0.0F;
    for (int32_t i = 0; i < count; i++) {
        largest = fmaxf(largest, fabsf(expected[i]));
    }
    for (int32_t i = 0; i < count; i++) {
        DT_TRIAL_REQUIRE(trial, fabsf(found[i] - expected[i]) <= TOLERANCE[dtype] * largest,
                         "value %d of %s is %.7g, expected %.7g", i, what, found[i], expected[i]);
    }
}

void dt_trial_same(dt_trial *trial, const char *what, const void *found, const void *expected, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        uint32_t found_bits = dt_float_bits(dt_dtype_load(DT_F32, found, (size_t)i));
        uint32_t expected_bits = dt_float_bits(dt_dtype_load(DT_F32, expected, (size_t)i));
        DT_TRIAL_REQUIRE(trial, found_bits == expected_bits,
                         "value %d of %s has the bits %08x, expected %08x", i, what, found_bits,
                         expected_bits);
    }
}

static void check_guard(dt_trial *trial, const dt_trial_buffer *buffer, const char *guard, const char *side)
{
    unsigned char bytes[GUARD_BYTES] = {0};
    download(trial, buffer->backend, bytes, guard, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++) {
        DT_TRIAL_REQUIRE(trial, bytes[i] == POISON, "memory %s a buffer of %zu bytes was overwritten", side,
                         buffer->n_bytes);
    }
}

void dt_trial_end(dt_trial *trial)
{
    while (trial->n_buffers > 0) {
        const dt_trial_buffer *buffer = &trial->buffers[--trial->n_buffers];
        check_guard(trial, buffer, buffer->data - GUARD_BYTES, "before");
        check_guard(trial, buffer, buffer->data + buffer->n_bytes, "after");
        buffer->backend->ops->release(buffer->backend, buffer->data - GUARD_BYTES);
    }
    trial->host_used_bytes = 0;
}

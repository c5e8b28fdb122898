/* Opening a device by name, and the check that keeps a faulty one from being used. */
#include "engine/backend/check.h"
#include "engine/base/size.h"
#include "tests/unit/backend/reference.h"
#include "tests/unit/backend/support.h"

#include <math.h>

typedef enum {
    NO_FAULT,
    WRONG_EMBEDDING,
    NO_BIAS,
    LAST_BIT_OF_A_LONE_ROW,
    WRITE_PAST_THE_END,
    WIDE_WINDOW,
    LAST_BIT_OF_A_TREE_ROW,
    LOST_MOVE,
    NO_FILTERS,
    SWAPPED_CANDIDATES,
    EMPTY_REPLAY,
    N_FAULTS
} fault;

/* The reference back end with one thing wrong. */
typedef struct {
    dt_backend head;
    const dt_backend_ops *sound;
    fault fault;
    uint64_t last_key;
} faulty;

static void embed(dt_backend *backend, const dt_matrix *matrix, const int32_t *tokens, int32_t n_rows,
                  float *out)
{
    faulty *self = (faulty *)backend;
    self->sound->embed(backend, matrix, tokens, n_rows, out);
    out[0] *= self->fault == WRONG_EMBEDDING ? 1.001F : 1.0F;
}

static void linear(dt_backend *backend, const dt_linear *given)
{
    faulty *self = (faulty *)backend;
    dt_linear call = *given;
    call.bias = self->fault == NO_BIAS ? NULL : call.bias;
    self->sound->linear(backend, &call);
    if (self->fault == LAST_BIT_OF_A_LONE_ROW && call.n_rows == 1) {
        call.out[0] = nextafterf(call.out[0], INFINITY);
    }
}

static void attention(dt_backend *backend, const dt_attention *given)
{
    faulty *self = (faulty *)backend;
    dt_attention call = *given;
    call.window += self->fault == WIDE_WINDOW && call.window > 0;
    self->sound->attention(backend, &call);
    for (int32_t row = 0; row < call.n_rows && self->fault == LAST_BIT_OF_A_TREE_ROW; row++) {
        float *out = call.out + (ptrdiff_t)row * call.n_heads * call.kv.head_dim;
        *out = call.rows[row].n_tail > 0 ? nextafterf(*out, INFINITY) : *out;
    }
}

static void kv_move(dt_backend *backend, const dt_kv *kv, const dt_kv_move *moves, int32_t n_moves)
{
    faulty *self = (faulty *)backend;
    self->sound->kv_move(backend, kv, moves, n_moves - (self->fault == LOST_MOVE));
}

static void sample(dt_backend *backend, const dt_logits *logits, int32_t *tokens)
{
    faulty *self = (faulty *)backend;
    for (int32_t row = 0; row < logits->n_rows && self->fault == NO_FILTERS; row++) {
        ((dt_choice *)logits->choices)[row].top_p = 1.0F;
    }
    self->sound->sample(backend, logits, tokens);
    if (self->fault == WRITE_PAST_THE_END) {
        tokens[logits->n_rows] = 0;
    }
}

static void top_k(dt_backend *backend, const dt_logits *logits, int32_t k, dt_candidate *candidates)
{
    faulty *self = (faulty *)backend;
    self->sound->top_k(backend, logits, k, candidates);
    if (self->fault == SWAPPED_CANDIDATES) {
        int32_t first = candidates[0].token;
        candidates[0].token = candidates[1].token;
        candidates[1].token = first;
    }
}

static void run(dt_backend *backend, uint64_t key, void (*queue)(void *context), void *context)
{
    faulty *self = (faulty *)backend;
    if (self->fault != EMPTY_REPLAY || key != self->last_key) {
        queue(context);
    }
    self->last_key = key;
}

static dt_status check_with(fault chosen, dt_error *error)
{
    faulty backend = {.head = reference_backend(), .fault = chosen};
    dt_backend_ops ops = *backend.head.ops;
    ops.embed = embed;
    ops.linear = linear;
    ops.attention = attention;
    ops.kv_move = kv_move;
    ops.sample = sample;
    ops.top_k = top_k;
    ops.run = run;
    backend.sound = backend.head.ops;
    backend.head.ops = &ops;
    return dt_check_device(&backend.head, error);
}

static void a_sound_device_passes(void **state)
{
    (void)state;
    dt_error error;
    assert_ok(check_with(NO_FAULT, &error), error);
}

static void every_fault_is_caught(void **state)
{
    (void)state;
    static const char *const SYMPTOMS[N_FAULTS] = {
        [WRONG_EMBEDDING] = "the embedding",
        [NO_BIAS] = "of the product",
        [LAST_BIT_OF_A_LONE_ROW] = "the last row alone",
        [WRITE_PAST_THE_END] = "memory after a buffer",
        [WIDE_WINDOW] = "window 20",
        [LAST_BIT_OF_A_TREE_ROW] = "a tree's row in a chain",
        [LOST_MOVE] = "attention",
        [NO_FILTERS] = "the sampled token",
        [SWAPPED_CANDIDATES] = "a candidate",
        [EMPTY_REPLAY] = "a replay",
    };
    for (fault chosen = NO_FAULT + 1; chosen < N_FAULTS; chosen++) {
        dt_error error = {"passed"};
        if (check_with(chosen, &error) != DT_ERR_SYSTEM || !strstr(error.message, SYMPTOMS[chosen])) {
            fail_msg("expected '%s' in: %s", SYMPTOMS[chosen], error.message);
        }
        assert_non_null(strstr(error.message, "--device cpu"));
    }
}

static void bad_names_are_usage_errors(void **state)
{
    (void)state;
    static const char *const NAMES[] = {"",        "gpu",     "cpu:0",   "cuda:",          "cuda0",
                                        "cuda:-1", "cuda:1x", "cuda: 1", "cuda:4294967296"};
    for (size_t i = 0; i < DT_COUNT(NAMES); i++) {
        dt_error error;
        dt_backend *backend = NULL;
        assert_int_equal(dt_backend_create(NAMES[i], 0, &backend, &error), DT_ERR_USAGE);
        assert_null(backend);
    }
}

static void an_absent_gpu_names_the_fix(void **state)
{
    (void)state;
    dt_error error;
    dt_backend *backend = NULL;
    assert_int_not_equal(dt_backend_create("cuda:999", 0, &backend, &error), DT_OK);
    assert_null(backend);
    assert_non_null(strstr(error.message, "cuda:999"));
    assert_non_null(strstr(error.message, "--device cpu"));
}

static void the_default_is_the_gpu_if_there_is_one(void **state)
{
    (void)state;
    dt_error error;
    dt_backend *backend = NULL;
    const char *expected = dt_backend_create("cuda", 0, &backend, &error) == DT_OK ? "cuda:0" : "cpu";
    dt_backend_destroy(backend);
    assert_ok(dt_backend_create(NULL, 1, &backend, &error), error);
    assert_string_equal(backend->device, expected);
    dt_backend_destroy(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_device_passes),
        cmocka_unit_test(every_fault_is_caught),
        cmocka_unit_test(bad_names_are_usage_errors),
        cmocka_unit_test(an_absent_gpu_names_the_fix),
        cmocka_unit_test(the_default_is_the_gpu_if_there_is_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* noise.h against libm in double precision, and the distribution that it gives. */
#include "engine/backend/noise.h"
#include "tests/unit/backend/support.h"

#include <math.h>

static void log_matches_libm(void **state)
{
    (void)state;
    for (uint32_t bits = 0x00800000U; bits < 0x7f800000U; bits += 4099) {
        float x = dt_bits_float(bits);
        double expected = log((double)x);
        assert_true(fabs(dt_noise_log(x) - expected) <= 4e-7 * fabs(expected));
    }
}

static uint32_t undo_xor_shift(uint32_t x, int shift)
{
    return x ^ (x >> shift) ^ (x >> shift >> shift);
}

/* The inverse of dt_noise_scramble, which lets a test pick the uniform draw. */
static uint32_t unscramble(uint32_t x)
{
    return undo_xor_shift(undo_xor_shift(undo_xor_shift(x, 16) * 0x43021123U, 15) * 0x1d69e2a5U, 16);
}

static void assert_gumbel_of(uint32_t bits)
{
    uint32_t key = unscramble(unscramble(bits));
    assert_int_equal(dt_noise_scramble(dt_noise_scramble(key)), bits);
    double expected = -log(-log1p(-((bits >> 1) + 0.5) * 0x1p-31));
    assert_true(fabs(dt_noise_gumbel(key, 0) - expected) <= 5e-7 * (1 + fabs(expected)));
}

static void gumbel_matches_libm_into_both_tails(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < 100000; i++) {
        assert_gumbel_of(i);
        assert_gumbel_of(~i);
        assert_gumbel_of(i * 42949U);
    }
}

static void the_argmax_follows_the_softmax(void **state)
{
    (void)state;
    enum { N_TOKENS = 6, N_DRAWS = 200000 };
    static const float LOGITS[N_TOKENS] = {1.0F, 0.0F, -3.0F, 1.0F, 0.5F, -1.0F};
    const float temperature = 0.7F;
    int32_t counts[N_TOKENS] = {0};
    for (int32_t draw = 0; draw < N_DRAWS; draw++) {
        uint64_t key = dt_noise_key((uint64_t)draw / 500, draw % 500);
        float values[N_TOKENS];
        int32_t best = 0;
        for (int32_t token = 0; token < N_TOKENS; token++) {
            values[token] = dt_noise_perturb(LOGITS[token], temperature, key, token);
            best = values[token] > values[best] ? token : best;
        }
        counts[best]++;
    }

    double total = 0;
    for (int32_t token = 0; token < N_TOKENS; token++) {
        total += exp((double)LOGITS[token] / temperature);
    }
    double chi_square = 0;
    for (int32_t token = 0; token < N_TOKENS; token++) {
        double expected = N_DRAWS * exp((double)LOGITS[token] / temperature) / total;
        chi_square += (counts[token] - expected) * (counts[token] - expected) / expected;
    }
    assert_true(chi_square < 20.5); /* exceeded once in a thousand with five degrees of freedom */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(log_matches_libm),
        cmocka_unit_test(gumbel_matches_libm_into_both_tails),
        cmocka_unit_test(the_argmax_follows_the_softmax),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "engine/base/dtype.h"
#include "tests/unit/base/unit.h"

#include <math.h>

/* Every 16-bit value comes back unchanged, a float between two neighbours goes to the nearer, and a tie goes
 * to the even one. */
static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float))
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        float value = widen((uint16_t)bits), next = widen((uint16_t)(bits + 1));
        if (isnan(value)) {
            assert_true(isnan(widen(narrow(value))));
            continue;
        }
        assert_int_equal(narrow(value), bits);
        if (isfinite(next)) {
            float middle = value + (next - value) / 2;
            assert_int_equal(narrow(nextafterf(middle, value)), bits);
            assert_int_equal(narrow(middle), bits + bits % 2);
            assert_int_equal(narrow(nextafterf(middle, next)), bits + 1);
        }
    }
}

static void f16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_rounding(dt_f16_to_float, dt_float_to_f16);
    assert_int_equal(dt_float_to_f16(nextafterf(65520, 0)), 0x7bff);
    assert_int_equal(dt_float_to_f16(65520), 0x7c00);
    assert_int_equal(dt_float_to_f16(-1e30F), 0xfc00);
}

static void bf16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_rounding(dt_bf16_to_float, dt_float_to_bf16);
    assert_true(dt_bf16_to_float(0xbfc0) == -1.5F);
    assert_true(isnan(dt_bf16_to_float(dt_float_to_bf16(dt_bits_float(0x7f800001U)))));
}

static void f16_matches_the_compiler(void **state)
{
    (void)state;
#ifdef __FLT16_MAX__
    for (uint32_t index = 0; index <= UINT16_MAX; index++) {
        uint16_t bits = (uint16_t)index;
        _Float16 half;
        memcpy(&half, &bits, sizeof half);
        float ours = dt_f16_to_float(bits), theirs = (float)half;
        assert_true(isnan(theirs) ? isnan(ours) : dt_float_bits(ours) == dt_float_bits(theirs));

        float wide = dt_bits_float(index * 0x10001U);
        half = (_Float16)wide;
        memcpy(&bits, &half, sizeof bits);
        assert_true(isnan(wide) || dt_float_to_f16(wide) == bits);
    }
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f16_rounds_to_nearest_even),
        cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(f16_matches_the_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

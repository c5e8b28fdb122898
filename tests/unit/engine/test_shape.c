/* Which shapes exist, how they are written, and their order. */
#include "engine/base/size.h"
#include "engine/decode/shape.h"
#include "tests/unit/base/unit.h"
#include "tests/unit/engine/draw.h"

#include <stdio.h>

static void check_shape(int depth, int top_k, int total, bool possible)
{
    char text[40];
    dt_shape shape;
    dt_error error;
    snprintf(text, sizeof text, "%d,%d,%d", depth, top_k, total);
    assert_int_equal(dt_shape_parse(text, &shape, &error), possible ? DT_OK : DT_ERR_USAGE);
    if (possible) {
        const dt_shape_name name = dt_shape_format(shape);
        assert_string_equal(name.text, depth == 0 ? "off" : text);
    } else {
        assert_non_null(strstr(error.message, text));
    }
}

static void the_total_is_bounded_by_the_nodes_that_the_levels_propose(void **state)
{
    (void)state;
    for (int top_k = 1; top_k <= DT_MAX_TOP_K + 1; top_k++) {
        int n_proposed = 1;
        for (int depth = 1; depth <= DT_MAX_DEPTH + 1; depth++) {
            const bool within_limits = depth <= DT_MAX_DEPTH && top_k <= DT_MAX_TOP_K;
            n_proposed += depth == 1 ? top_k : top_k * top_k;
            check_shape(depth, top_k, 1, false);
            check_shape(depth, top_k, 2, within_limits);
            check_shape(depth, top_k, DT_MIN(n_proposed, DT_MAX_TOTAL), within_limits);
            check_shape(depth, top_k, DT_MIN(n_proposed, DT_MAX_TOTAL) + 1, false);
        }
    }
}

static void off_is_the_only_shape_with_a_zero(void **state)
{
    (void)state;
    for (int digits = 0; digits < 27; digits++) {
        if (digits / 9 == 0 || digits / 3 % 3 == 0 || digits % 3 == 0) {
            check_shape(digits / 9, digits / 3 % 3, digits % 3, digits == 1);
        }
    }
    dt_shape shape;
    dt_error error;
    assert_int_equal(dt_shape_parse("off", &shape, &error), DT_OK);
    assert_int_equal(dt_shape_compare(shape, DT_SHAPE_OFF), 0);
}

static void malformed_shapes_are_refused(void **state)
{
    (void)state;
    const char *const texts[] = {
        "",       "4",      "4,2",     "4,2,", "4,2,8,",         "4,,8",
        "-4,2,8", "4,2,8x", "4.5,2,8", "offf", "4294967300,2,8", "4,2,99999999999999999999999"};
    for (size_t at = 0; at < sizeof texts / sizeof *texts; at++) {
        dt_shape shape;
        dt_error error;
        assert_int_equal(dt_shape_parse(texts[at], &shape, &error), DT_ERR_USAGE);
    }
}

static void shapes_are_ordered_and_a_cover_is_no_smaller(void **state)
{
    (void)state;
    uint64_t counter = 0;
    for (int trial = 0; trial < 1000; trial++) {
        const int32_t first = dt_draw(&counter, 64);
        const int32_t second = dt_draw(&counter, 64);
        const dt_shape a = {first / 4 % 4, first % 4, first / 16};
        const dt_shape b = {second / 4 % 4, second % 4, second / 16};
        assert_int_equal(dt_shape_compare(a, b) < 0, first < second);
        assert_int_equal(dt_shape_compare(a, b) > 0, first > second);
        assert_true(dt_shape_compare(dt_shape_cover(a, b), a) >= 0);
        assert_int_equal(dt_shape_compare(dt_shape_cover(a, b), dt_shape_cover(b, a)), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_total_is_bounded_by_the_nodes_that_the_levels_propose),
        cmocka_unit_test(off_is_the_only_shape_with_a_zero),
        cmocka_unit_test(malformed_shapes_are_refused),
        cmocka_unit_test(shapes_are_ordered_and_a_cover_is_no_smaller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "engine/base/buffer.h"
#include "engine/base/size.h"
#include "tests/unit/base/unit.h"

static void bytes_survive_growth_and_end_in_a_nul(void **state)
{
    (void)state;
    dt_buffer buffer = {0};
    assert_string_equal(dt_buffer_text(&buffer), "");
    dt_buffer_append(&buffer, "a\0b", 3);
    for (int32_t number = 0; number < 1000; number++) {
        dt_buffer_printf(&buffer, "%03d", number);
    }
    assert_int_equal(buffer.n_bytes, 3003);
    assert_string_equal(buffer.data + 2997, "998999");

    dt_buffer_truncate(&buffer, 3);
    dt_buffer_puts(&buffer, "c");
    assert_memory_equal(buffer.data, "a\0bc", 5);
    dt_buffer_free(&buffer);
    assert_null(buffer.data);
}

static void a_failure_lasts(void **state)
{
    (void)state;
    dt_buffer buffer = {0};
    dt_error error;
    dt_buffer_puts(&buffer, "kept");
    assert_int_equal(dt_buffer_status(&buffer, &error), DT_OK);
    dt_buffer_append(&buffer, "", dt_size_mul(SIZE_MAX / 2, 3));
    dt_buffer_puts(&buffer, "dropped");
    assert_string_equal(dt_buffer_text(&buffer), "kept");
    assert_int_equal(dt_buffer_status(&buffer, &error), DT_ERR_MEMORY);
    dt_buffer_free(&buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_survive_growth_and_end_in_a_nul),
        cmocka_unit_test(a_failure_lasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "engine/base/file.h"
#include "tests/unit/base/scratch.h"

static dt_status read_into(dt_buffer *text, const dt_path *path, size_t max_bytes)
{
    dt_error error;
    dt_buffer_free(text);
    return dt_file_read_text(path->text, max_bytes, text, &error);
}

static void text_comes_back_without_its_byte_order_mark(void **folder)
{
    dt_path path = dt_scratch_write(*folder, "new/folders/file", "\xef\xbb\xbfx\0y", 6);
    dt_buffer text = {0};
    assert_true(dt_file_exists(path.text) && !dt_folder_exists(path.text));
    assert_int_equal(read_into(&text, &path, 6), DT_OK);
    assert_int_equal(text.n_bytes, 3);
    assert_memory_equal(text.data, "x\0y", 3);

    assert_int_equal(read_into(&text, &path, 5), DT_ERR_INPUT);
    unlink(path.text);
    assert_int_equal(read_into(&text, &path, 6), DT_ERR_MISSING);
    dt_buffer_free(&text);
}

static void a_link_is_written_through(void **folder)
{
    dt_path target = dt_scratch_write(*folder, "target", "old text", 8);
    dt_path link = dt_scratch_write(*folder, "link", "", 0);
    assert_true(unlink(link.text) == 0 && symlink(target.text, link.text) == 0);
    dt_scratch_write(*folder, "link", "new", 3);

    dt_buffer text = {0};
    assert_int_equal(read_into(&text, &target, 100), DT_OK);
    assert_string_equal(text.data, "new");
    dt_buffer_free(&text);
}

static void broken_json_is_located_in_one_line(void **folder)
{
    dt_path path = dt_scratch_write(*folder, "two\nlines", "{\n\"a\": }", 8);
    json_t *object;
    dt_error error;
    assert_int_equal(dt_file_read_json(path.text, 100, &object, &error), DT_ERR_INPUT);
    assert_null(object);
    assert_non_null(strstr(error.message, "two lines, line 2"));
}

static void a_path_that_does_not_fit_is_refused(void **state)
{
    (void)state;
    dt_path path;
    dt_error error;
    assert_int_equal(dt_path_format(&path, &error, "%4095s", ""), DT_OK);
    assert_int_equal(dt_path_format(&path, &error, "%4096s", ""), DT_ERR_INPUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DT_SCRATCH_TEST(text_comes_back_without_its_byte_order_mark),
        DT_SCRATCH_TEST(a_link_is_written_through),
        DT_SCRATCH_TEST(broken_json_is_located_in_one_line),
        cmocka_unit_test(a_path_that_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

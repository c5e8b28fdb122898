#include "engine/base/file.h"
#include "engine/formats/checkpoint.h"
#include "tests/unit/base/scratch.h"

static const float values[] = {1, -2, 3.5F, 4, 5, 6};

/* The header's length is odd, so the data is not aligned. */
static dt_path write_checkpoint(const char *folder, size_t *n_bytes)
{
    static const char header[] =
        "{\"__metadata__\":{\"format\":\"pt\"},"
        "\"matrix\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]},"
        "\"vector\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[16,20]},"
        "\"a.rotary_emb.inv_freq\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[20,24]}}";
    uint64_t header_bytes = strlen(header) | 1U;
    dt_buffer file = {0};
    dt_buffer_append(&file, &header_bytes, sizeof header_bytes);
    dt_buffer_printf(&file, "%-*s", (int)header_bytes, header);
    dt_buffer_append(&file, values, sizeof values);

    dt_path path = dt_scratch_write(folder, "model.safetensors", file.data, file.n_bytes);
    *n_bytes = file.n_bytes;
    dt_buffer_free(&file);
    return path;
}

static void taken_tensors_are_no_longer_unused(void **folder)
{
    size_t n_bytes;
    write_checkpoint(*folder, &n_bytes);
    dt_checkpoint *checkpoint;
    dt_error error;
    dt_tensor tensor;
    assert_int_equal(dt_checkpoint_open(*folder, &checkpoint, &error), DT_OK);
    assert_true(dt_checkpoint_has(checkpoint, "vector"));
    assert_false(dt_checkpoint_has(checkpoint, "__metadata__"));

    assert_int_equal(dt_checkpoint_take(checkpoint, "matrix", 1, 4, &tensor, &error), DT_ERR_INPUT);
    assert_string_equal(dt_checkpoint_unused(checkpoint), "matrix");
    assert_int_equal(dt_checkpoint_take(checkpoint, "matrix", 2, 2, &tensor, &error), DT_OK);
    assert_int_equal(tensor.n_bytes, 16);
    assert_memory_equal(tensor.data, values, 16);

    assert_string_equal(dt_checkpoint_unused(checkpoint), "vector");
    assert_int_equal(dt_checkpoint_take(checkpoint, "vector", 0, 1, &tensor, &error), DT_OK);
    assert_true(dt_dtype_load(tensor.dtype, tensor.data, 0) == values[4]);
    assert_null(dt_checkpoint_unused(checkpoint));
    dt_checkpoint_destroy(checkpoint);
}

static void a_file_cut_at_any_byte_is_refused(void **folder)
{
    size_t n_bytes;
    dt_path path = write_checkpoint(*folder, &n_bytes);
    while (n_bytes-- > 0) {
        assert_int_equal(truncate(path.text, (off_t)n_bytes), 0);
        dt_checkpoint *checkpoint;
        dt_error error;
        assert_int_equal(dt_checkpoint_open(*folder, &checkpoint, &error), DT_ERR_INPUT);
        assert_null(checkpoint);
        assert_non_null(strstr(error.message, path.text));
        assert_non_null(strstr(error.message, "download it again"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DT_SCRATCH_TEST(taken_tensors_are_no_longer_unused),
        DT_SCRATCH_TEST(a_file_cut_at_any_byte_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

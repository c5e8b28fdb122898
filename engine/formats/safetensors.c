#include "engine/formats/safetensors.h"

#include "engine/base/file.h"
#include "engine/base/size.h"
#include "engine/formats/fields.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

#define DAMAGED "the file is cut short or damaged, so download it again"

static dt_status map_file(const char *path, dt_safetensors *file, dt_error *error)
{
    dt_status status = DT_OK;
    struct stat info;
    /* Without O_NONBLOCK, opening a pipe would wait for ever. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return DT_FAIL(error, DT_ERR_SYSTEM, "cannot open it: %s", strerror(errno));
    }
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
        status = DT_FAIL(error, DT_ERR_INPUT, "it is not a regular file");
    } else if (info.st_size < LENGTH_BYTES) {
        status = DT_FAIL(error, DT_ERR_INPUT, "it has only %d bytes; " DAMAGED, (int)info.st_size);
    } else {
        void *map = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (map == MAP_FAILED) {
            status = DT_FAIL(error, DT_ERR_MEMORY, "cannot map its %zu bytes: %s", (size_t)info.st_size,
                             strerror(errno));
        } else {
            file->map = map;
            file->n_bytes = (size_t)info.st_size;
        }
    }
    close(descriptor);
    return status;
}

/* Read as a header's length, each of these beginnings is far past the limit. */
static dt_status refuse_other_formats(const dt_safetensors *file, dt_error *error)
{
    static const struct {
        const char *start, *message;
    } formats[] = {
        {"version https://git-lfs", "a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
        {"GGUF", "a GGUF file, which is not read; use the model's safetensors release"},
        {"PK\3\4", "a zip or PyTorch archive, which is not read; use the model's safetensors release"},
        {"<", "a web page, not the weights; download the raw file"},
    };
    for (size_t index = 0; index < DT_COUNT(formats); index++) {
        size_t n_bytes = strlen(formats[index].start);
        if (file->n_bytes >= n_bytes && memcmp(file->map, formats[index].start, n_bytes) == 0) {
            return DT_FAIL(error, DT_ERR_INPUT, "it is %s", formats[index].message);
        }
    }
    return DT_OK;
}

static dt_status parse_header(dt_safetensors *file, size_t *data_offset, dt_error *error)
{
    uint64_t header_bytes;
    memcpy(&header_bytes, file->map, LENGTH_BYTES);
    if (header_bytes > MAX_HEADER_BYTES) {
        DT_TRY(refuse_other_formats(file, error));
    }
    if (header_bytes > MAX_HEADER_BYTES || header_bytes > file->n_bytes - LENGTH_BYTES) {
        return DT_FAIL(error, DT_ERR_INPUT, "its header claims %zu bytes in a file of %zu; " DAMAGED,
                       (size_t)header_bytes, file->n_bytes);
    }
    json_error_t parse_error;
    file->header = json_loadb((const char *)file->map + LENGTH_BYTES, header_bytes, JSON_REJECT_DUPLICATES,
                              &parse_error);
    if (!json_is_object(file->header)) {
        return DT_FAIL(error, DT_ERR_INPUT, "its header is not a JSON object (%s); " DAMAGED,
                       file->header ? "found an array" : parse_error.text);
    }
    json_object_del(file->header, "__metadata__");
    *data_offset = LENGTH_BYTES + header_bytes;
    return DT_OK;
}

/* SIZE_MAX for anything but an integer from 0 up. */
static size_t read_size(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 ? (size_t)json_integer_value(value)
                                                                    : SIZE_MAX;
}

/* SIZE_MAX when the shape is malformed or overflows. */
static size_t count_elements(const json_t *shape)
{
    size_t n_elements = json_is_array(shape) ? 1 : SIZE_MAX;
    for (size_t axis = 0; axis < json_array_size(shape) && n_elements != SIZE_MAX; axis++) {
        size_t length = read_size(json_array_get(shape, axis));
        n_elements = length == SIZE_MAX ? SIZE_MAX : dt_size_mul(n_elements, length);
    }
    return n_elements;
}

static dt_status parse_tensor(const json_t *entry, const unsigned char *data, size_t data_bytes,
                              dt_stored_tensor *tensor, dt_error *error)
{
    dt_fields fields = {DT_OK, error};
    const json_t *type = json_object_get(entry, "dtype");
    tensor->type_name = dt_fields_text(type);
    if (!*tensor->type_name) {
        dt_fields_refuse(&fields, "dtype", type, "a type's name; " DAMAGED);
    }
    tensor->dtype = DT_F32;
    while (tensor->dtype < DT_N_DTYPES && strcmp(tensor->type_name, dt_dtype_name(tensor->dtype)) != 0) {
        tensor->dtype++;
    }

    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t begin = read_size(json_array_get(offsets, 0)), end = read_size(json_array_get(offsets, 1));
    if (json_array_size(offsets) != 2 || begin > end || end > data_bytes) {
        dt_fields_refuse(&fields, "data_offsets", offsets, "a range within the %zu bytes of data; " DAMAGED,
                         data_bytes);
        return fields.status;
    }
    tensor->data = data + begin;
    tensor->n_bytes = end - begin;

    /* Tensors of other types are never read, so their sizes need not be known. */
    tensor->shape = json_object_get(entry, "shape");
    size_t n_elements = count_elements(tensor->shape);
    if (n_elements == SIZE_MAX ||
        (tensor->dtype != DT_N_DTYPES &&
         dt_size_mul(n_elements, dt_dtype_bytes(tensor->dtype)) != tensor->n_bytes)) {
        dt_fields_refuse(&fields, "shape", tensor->shape, "one that fills %zu bytes of %.16s; " DAMAGED,
                         tensor->n_bytes, tensor->type_name);
    }
    return fields.status;
}

static int compare_ranges(const void *left, const void *right)
{
    const dt_stored_tensor *a = left, *b = right;
    if (a->data != b->data) {
        return a->data < b->data ? -1 : 1;
    }
    return (a->n_bytes > b->n_bytes) - (a->n_bytes < b->n_bytes);
}

static dt_status refuse_overlaps(dt_safetensors *file, dt_error *error)
{
    qsort(file->tensors, file->n_tensors, sizeof *file->tensors, compare_ranges);
    for (size_t index = 1; index < file->n_tensors; index++) {
        const dt_stored_tensor *before = &file->tensors[index - 1], *after = &file->tensors[index];
        if (before->data + before->n_bytes > after->data) {
            return DT_FAIL(error, DT_ERR_INPUT, "tensors %.100s and %.100s overlap; " DAMAGED, before->name,
                           after->name);
        }
    }
    return DT_OK;
}

static dt_status read_tensors(dt_safetensors *file, dt_error *error)
{
    size_t data_offset;
    DT_TRY(parse_header(file, &data_offset, error));
    file->tensors = DT_NEW(dt_stored_tensor, (int64_t)json_object_size(file->header));
    if (!file->tensors) {
        return DT_FAIL_MEMORY(error);
    }
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        dt_stored_tensor *tensor = &file->tensors[file->n_tensors++];
        tensor->name = name;
        dt_status status = parse_tensor(entry, (const unsigned char *)file->map + data_offset,
                                        file->n_bytes - data_offset, tensor, error);
        if (status != DT_OK) {
            dt_error_prefix(error, "tensor %.100s", name);
            return status;
        }
    }
    return refuse_overlaps(file, error);
}

dt_status dt_safetensors_open(const char *path, dt_safetensors *file, dt_error *error)
{
    *file = (dt_safetensors){0};
    dt_status status = map_file(path, file, error);
    if (status == DT_OK) {
        status = read_tensors(file, error);
    }
    if (status != DT_OK) {
        dt_error_prefix(error, "%s", path);
    }
    return status;
}

void dt_safetensors_close(dt_safetensors *file)
{
    if (file->map) {
        munmap(file->map, file->n_bytes);
    }
    json_decref(file->header);
    free(file->tensors);
    *file = (dt_safetensors){0};
}

static bool is_plain_file_name(const char *name)
{
    return *name && *name != '.' && !strpbrk(name, "/\\") && strlen(name) <= NAME_MAX;
}

dt_status dt_safetensors_read_index(const char *path, json_t **weight_map, json_t **shards, dt_error *error)
{
    json_t *index;
    *weight_map = *shards = NULL;
    DT_TRY(dt_file_read_json(path, MAX_HEADER_BYTES, &index, error));
    *weight_map = json_incref(json_object_get(index, "weight_map"));
    *shards = json_object();
    json_decref(index);

    dt_fields fields = {DT_OK, error};
    if (json_object_size(*weight_map) == 0) {
        dt_fields_refuse(&fields, "weight_map", *weight_map, "an object that maps tensors to shard files");
    }
    const char *name;
    json_t *shard;
    json_object_foreach (*weight_map, name, shard) {
        if (!is_plain_file_name(dt_fields_text(shard))) {
            dt_fields_refuse(&fields, name, shard, "the name of a shard file in the same folder");
        } else if (json_object_set_new(*shards, dt_fields_text(shard), json_true()) != 0) {
            return DT_FAIL_MEMORY(error);
        }
    }
    if (fields.status != DT_OK) {
        dt_error_prefix(error, "%s", path);
    }
    return fields.status;
}

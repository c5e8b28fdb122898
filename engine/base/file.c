#include "engine/base/file.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static dt_status fail_errno(const char *verb, const char *path, dt_error *error)
{
    dt_status status = errno == ENOENT ? DT_ERR_MISSING : DT_ERR_SYSTEM;
    return DT_FAIL(error, status, "cannot %s %s: %s", verb, path, strerror(errno));
}

dt_status dt_path_format(dt_path *path, dt_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t n_bytes = (size_t)vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (n_bytes >= sizeof path->text) {
        return DT_FAIL(error, DT_ERR_INPUT, "the path %.80s... is longer than %zu bytes", path->text,
                       sizeof path->text - 1);
    }
    return DT_OK;
}

bool dt_file_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISDIR(info.st_mode);
}

bool dt_folder_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

dt_status dt_file_make_parents(const char *path, dt_error *error)
{
    dt_path folder;
    DT_TRY(dt_path_format(&folder, error, "%s", path));
    for (char *slash = strchr(folder.text, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (slash > folder.text && mkdir(folder.text, 0777) != 0 && !dt_folder_exists(folder.text)) {
            return fail_errno("create the folder", folder.text, error);
        }
        *slash = '/';
    }
    return DT_OK;
}

dt_status dt_file_read_text(const char *path, size_t max_bytes, dt_buffer *text, dt_error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return fail_errno("open", path, error);
    }
    struct stat info;
    bool too_large = fstat(fileno(file), &info) == 0 && (size_t)info.st_size > max_bytes;
    char block[1 << 16];
    for (bool first = true; !too_large && !text->failed && !feof(file) && !ferror(file); first = false) {
        size_t n_bytes = fread(block, 1, sizeof block, file);
        size_t mark_bytes = first && n_bytes >= 3 && memcmp(block, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        dt_buffer_append(text, block + mark_bytes, n_bytes - mark_bytes);
        too_large = text->n_bytes > max_bytes;
    }
    dt_status status = ferror(file) ? fail_errno("read", path, error) : dt_buffer_status(text, error);
    fclose(file);
    if (too_large) {
        return DT_FAIL(error, DT_ERR_INPUT, "%s is larger than the limit of %zu bytes", path, max_bytes);
    }
    return status;
}

static dt_status read_json(const char *path, size_t max_bytes, size_t flags, json_t **object, dt_error *error)
{
    dt_status status;
    dt_buffer text = {0};
    json_error_t parse_error;
    *object = NULL;
    DT_CHECK(dt_file_read_text(path, max_bytes, &text, error));

    *object = json_loadb(dt_buffer_text(&text), text.n_bytes, JSON_ALLOW_NUL | flags, &parse_error);
    if (!*object) {
        status = DT_FAIL(error, DT_ERR_INPUT, "%s, line %d: %s; it must be whole, valid JSON in UTF-8", path,
                         parse_error.line, parse_error.text);
    } else if (!json_is_object(*object)) {
        json_decref(*object);
        *object = NULL;
        status = DT_FAIL(error, DT_ERR_INPUT, "%s holds a JSON array; expected an object", path);
    }
cleanup:
    dt_buffer_free(&text);
    return status;
}

dt_status dt_file_read_json(const char *path, size_t max_bytes, json_t **object, dt_error *error)
{
    return read_json(path, max_bytes, 0, object, error);
}

dt_status dt_file_read_json_reals(const char *path, size_t max_bytes, json_t **object, dt_error *error)
{
    return read_json(path, max_bytes, JSON_DECODE_INT_AS_REAL, object, error);
}

static bool write_all(const char *path, const char *mode, const void *bytes, size_t n_bytes)
{
    FILE *file = fopen(path, mode);
    if (!file) {
        return false;
    }
    bool written = n_bytes == 0 || fwrite(bytes, 1, n_bytes, file) == n_bytes;
    return fclose(file) == 0 && written;
}

dt_status dt_file_write(const char *path, const void *bytes, size_t n_bytes, dt_error *error)
{
    struct stat info;
    if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        return write_all(path, "wbe", bytes, n_bytes) ? DT_OK : fail_errno("write", path, error);
    }
    dt_path partial;
    DT_TRY(dt_file_make_parents(path, error));
    DT_TRY(dt_path_format(&partial, error, "%s.%ld.partial", path, (long)getpid()));
    if (write_all(partial.text, "wbxe", bytes, n_bytes) && rename(partial.text, path) == 0) {
        return DT_OK;
    }
    dt_status status = fail_errno("write", path, error);
    unlink(partial.text);
    return status;
}

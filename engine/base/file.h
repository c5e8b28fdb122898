/* file.h: whole files and their paths. Messages name the path. */
#ifndef DT_FILE_H
#define DT_FILE_H

#include "engine/base/buffer.h"

#include <jansson.h>

typedef struct {
    char text[4096];
} dt_path;

/* Formats a path; fails when it does not fit. */
dt_status dt_path_format(dt_path *path, dt_error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

bool dt_file_exists(const char *path);
bool dt_folder_exists(const char *path);

/* Creates the folders that lead to `path`. */
dt_status dt_file_make_parents(const char *path, dt_error *error);

/* Reads a file or pipe into an empty buffer, without its UTF-8 byte-order mark. DT_ERR_MISSING when there
 * is no such file; DT_ERR_INPUT past `max_bytes`. The caller frees the buffer, after a failure too. */
dt_status dt_file_read_text(const char *path, size_t max_bytes, dt_buffer *text, dt_error *error);

/* The same, parsed as one JSON object. Strings may hold NULs. The caller owns the reference. */
dt_status dt_file_read_json(const char *path, size_t max_bytes, json_t **object, dt_error *error);

/* The same with every number as a real, for files whose integers may not fit 64 bits. */
dt_status dt_file_read_json_reals(const char *path, size_t max_bytes, json_t **object, dt_error *error);

/* Replaces a regular file all at once, so a reader or a crash never sees half of it; a link, pipe or device
 * is written through. Creates its folders. */
dt_status dt_file_write(const char *path, const void *bytes, size_t n_bytes, dt_error *error);

#endif

/* buffer.h: a growing run of bytes. */
#ifndef DT_BUFFER_H
#define DT_BUFFER_H

#include "engine/base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. The bytes may hold NULs and are followed by one. A failed allocation sets `failed` for
 * good and later appends do nothing, so check once, at the end, with dt_buffer_status. */
typedef struct {
    char *data; /* NULL until something is appended */
    size_t n_bytes;
    size_t capacity;
    bool failed;
} dt_buffer;

void dt_buffer_append(dt_buffer *buffer, const void *bytes, size_t n_bytes);
void dt_buffer_puts(dt_buffer *buffer, const char *text);
void dt_buffer_printf(dt_buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Keeps the first `n_bytes`, which must exist, and the allocation. */
void dt_buffer_truncate(dt_buffer *buffer, size_t n_bytes);

/* The bytes as a C string; never NULL. */
const char *dt_buffer_text(const dt_buffer *buffer);

dt_status dt_buffer_status(const dt_buffer *buffer, dt_error *error);

/* Releases the bytes and leaves {0}. */
void dt_buffer_free(dt_buffer *buffer);

#endif

#include "engine/base/buffer.h"

#include "engine/base/size.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(dt_buffer *buffer, size_t n_more_bytes)
{
    buffer->failed = buffer->failed || n_more_bytes > PTRDIFF_MAX ||
                     !DT_RESERVE(buffer->data, buffer->capacity, buffer->n_bytes + n_more_bytes + 1);
    return !buffer->failed;
}

void dt_buffer_append(dt_buffer *buffer, const void *bytes, size_t n_bytes)
{
    if (n_bytes > 0 && make_room(buffer, n_bytes)) {
        memcpy(buffer->data + buffer->n_bytes, bytes, n_bytes);
        buffer->n_bytes += n_bytes;
        buffer->data[buffer->n_bytes] = '\0';
    }
}

void dt_buffer_puts(dt_buffer *buffer, const char *text)
{
    dt_buffer_append(buffer, text, strlen(text));
}

void dt_buffer_printf(dt_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t n_bytes = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (make_room(buffer, n_bytes)) {
        va_start(arguments, format);
        vsnprintf(buffer->data + buffer->n_bytes, n_bytes + 1, format, arguments);
        va_end(arguments);
        buffer->n_bytes += n_bytes;
    }
}

void dt_buffer_truncate(dt_buffer *buffer, size_t n_bytes)
{
    assert(n_bytes <= buffer->n_bytes);
    buffer->n_bytes = n_bytes;
    if (buffer->data) {
        buffer->data[n_bytes] = '\0';
    }
}

const char *dt_buffer_text(const dt_buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

dt_status dt_buffer_status(const dt_buffer *buffer, dt_error *error)
{
    return buffer->failed ? DT_FAIL(error, DT_ERR_MEMORY, "out of memory for text; free some and retry")
                          : DT_OK;
}

void dt_buffer_free(dt_buffer *buffer)
{
    free(buffer->data);
    *buffer = (dt_buffer){0};
}

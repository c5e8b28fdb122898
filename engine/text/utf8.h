/* utf8.h: borrowed runs of UTF-8. All but dt_utf8_valid_bytes expect valid text. */
#ifndef DT_UTF8_H
#define DT_UTF8_H

#include "engine/base/buffer.h"

#include <jansson.h>
#include <stdint.h>
#include <string.h>

/* May hold NULs and need not end with one. `data` is never NULL. */
typedef struct {
    const char *data;
    size_t n_bytes;
} dt_span;

/* The arguments that "%.*s" needs to quote the start of a span in a message. */
#define DT_SPAN_QUOTE(span) (int)dt_utf8_floor(span, 200), (span).data

static inline dt_span dt_span_of(const char *text)
{
    return (dt_span){text, strlen(text)};
}

static inline dt_span dt_span_of_buffer(const dt_buffer *buffer)
{
    return (dt_span){dt_buffer_text(buffer), buffer->n_bytes};
}

/* Empty unless `value` is a string. */
static inline dt_span dt_span_of_json(const json_t *value)
{
    const char *text = json_string_value(value);
    return (dt_span){text ? text : "", json_string_length(value)};
}

static inline dt_span dt_span_cut(dt_span span, size_t start, size_t end)
{
    return (dt_span){span.data + start, end - start};
}

static inline bool dt_span_starts(dt_span span, dt_span prefix)
{
    return span.n_bytes >= prefix.n_bytes && memcmp(span.data, prefix.data, prefix.n_bytes) == 0;
}

static inline bool dt_span_equal(dt_span a, dt_span b)
{
    return a.n_bytes == b.n_bytes && dt_span_starts(a, b);
}

static inline bool dt_span_is(dt_span span, const char *text)
{
    return dt_span_equal(span, dt_span_of(text));
}

static inline void dt_span_append(dt_buffer *buffer, dt_span span)
{
    dt_buffer_append(buffer, span.data, span.n_bytes);
}

/* Whether `word` is one of `words`, which are separated by single spaces. */
bool dt_span_among(dt_span word, const char *words);

/* Where `needle` first occurs at or after `from`; the length of `text` if it does not. */
size_t dt_span_find(dt_span text, size_t from, dt_span needle);

/* Appends `text` with each `pattern`, which is not empty, replaced. */
void dt_span_replace(dt_span text, dt_span pattern, dt_span replacement, dt_buffer *out);

/* The length of the longest valid prefix. */
size_t dt_utf8_valid_bytes(dt_span text);

/* Reads the character at *at and steps over it. */
static inline int32_t dt_utf8_next(dt_span text, size_t *at)
{
    int32_t code = (uint8_t)text.data[(*at)++];
    if (code >= 0x80) {
        int n_more = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
        for (code &= 0x3f >> n_more; n_more > 0; n_more--) {
            code = code << 6 | (text.data[(*at)++] & 0x3f);
        }
    }
    return code;
}

/* Reads the character before *at and steps back over it. */
int32_t dt_utf8_previous(dt_span text, size_t *at);

/* The last character boundary at or before `at`, which may lie past the end. */
size_t dt_utf8_floor(dt_span text, size_t at);

void dt_utf8_append(dt_buffer *buffer, int32_t code);

/* Unicode's White_Space property. */
bool dt_utf8_is_space(int32_t code);

/* Python's str.isspace, which adds the four ASCII separators. */
bool dt_utf8_is_python_space(int32_t code);

/* The text without its leading, or trailing, characters of one class. */
dt_span dt_utf8_trim_start(dt_span text, bool (*is_trimmed)(int32_t));
dt_span dt_utf8_trim_end(dt_span text, bool (*is_trimmed)(int32_t));

#endif

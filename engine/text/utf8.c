#include "engine/text/utf8.h"

#include <utf8proc.h>

bool dt_span_among(dt_span word, const char *words)
{
    while (*words) {
        size_t n_bytes = strcspn(words, " ");
        if (dt_span_equal(word, (dt_span){words, n_bytes})) {
            return true;
        }
        words += n_bytes + (words[n_bytes] == ' ');
    }
    return false;
}

size_t dt_span_find(dt_span text, size_t from, dt_span needle)
{
    const char *found = memmem(text.data + from, text.n_bytes - from, needle.data, needle.n_bytes);
    return found ? (size_t)(found - text.data) : text.n_bytes;
}

void dt_span_replace(dt_span text, dt_span pattern, dt_span replacement, dt_buffer *out)
{
    for (size_t at = 0; at < text.n_bytes;) {
        size_t found = dt_span_find(text, at, pattern);
        dt_span_append(out, dt_span_cut(text, at, found));
        if (found < text.n_bytes) {
            dt_span_append(out, replacement);
        }
        at = found + pattern.n_bytes;
    }
}

size_t dt_utf8_valid_bytes(dt_span text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = 0;
    while (at < text.n_bytes) {
        int32_t code;
        utf8proc_ssize_t n_bytes =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.n_bytes - at), &code);
        if (n_bytes < 0) {
            break;
        }
        at += (size_t)n_bytes;
    }
    return at;
}

size_t dt_utf8_floor(dt_span text, size_t at)
{
    if (at >= text.n_bytes) {
        return text.n_bytes;
    }
    while (at > 0 && (text.data[at] & 0xc0) == 0x80) {
        at--;
    }
    return at;
}

int32_t dt_utf8_previous(dt_span text, size_t *at)
{
    size_t start = *at = dt_utf8_floor(text, *at - 1);
    return dt_utf8_next(text, &start);
}

void dt_utf8_append(dt_buffer *buffer, int32_t code)
{
    uint8_t bytes[4];
    dt_buffer_append(buffer, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

bool dt_utf8_is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool dt_utf8_is_python_space(int32_t code)
{
    return (code >= 0x1c && code <= 0x1f) || dt_utf8_is_space(code);
}

dt_span dt_utf8_trim_start(dt_span text, bool (*is_trimmed)(int32_t))
{
    size_t start = 0;
    for (size_t at = 0; at < text.n_bytes && is_trimmed(dt_utf8_next(text, &at));) {
        start = at;
    }
    return dt_span_cut(text, start, text.n_bytes);
}

dt_span dt_utf8_trim_end(dt_span text, bool (*is_trimmed)(int32_t))
{
    size_t end = text.n_bytes;
    for (size_t at = end; at > 0 && is_trimmed(dt_utf8_previous(text, &at));) {
        end = at;
    }
    return dt_span_cut(text, 0, end);
}

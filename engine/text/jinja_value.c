#include "engine/text/jinja_value.h"

#include "engine/base/size.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_STEPS = 20000000, MAX_DEPTH = 200, MAX_MEMORY_BYTES = 256 << 20, BLOCK_BYTES = 1 << 16 };

typedef struct dt_jinja_block {
    struct dt_jinja_block *next;
    size_t n_free_bytes;
    int64_t data[];
} block;

typedef struct {
    dt_jinja_job *job;
    dt_buffer out;
    bool as_json; /* or as Python's repr */
    int64_t indent;
} printer;

dt_value dt_jinja_fail(dt_jinja_job *job, const char *format, ...)
{
    if (job->status == DT_OK) {
        char cause[sizeof job->error->message];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(cause, sizeof cause, format, arguments);
        va_end(arguments);
        job->status = DT_FAIL(job->error, DT_ERR_INPUT, "line %d: %s", job->line, cause);
    }
    return DT_UNDEFINED;
}

dt_value dt_jinja_misuse(dt_jinja_job *job, dt_span operation, dt_value value)
{
    static const char *const kinds[] = {"the undefined value ",
                                        "none",
                                        "a boolean",
                                        "an integer",
                                        "a string",
                                        "a list",
                                        "a tuple",
                                        "a range or view",
                                        "a dict",
                                        "a generator",
                                        "a loop",
                                        "a namespace",
                                        "a macro",
                                        "a function"};
    dt_span name = value.kind == DT_VALUE_UNDEFINED ? value.text : dt_span_of("");
    return dt_jinja_fail(job, "'%.*s' is unsupported on %s%.*s", DT_SPAN_QUOTE(operation), kinds[value.kind],
                         DT_SPAN_QUOTE(name));
}

bool dt_jinja_step(dt_jinja_job *job, size_t n_steps)
{
    job->n_steps += n_steps;
    if (job->n_steps > MAX_STEPS) {
        dt_jinja_fail(job, "the template runs past the limit of %d steps", MAX_STEPS);
    }
    return job->status == DT_OK;
}

bool dt_jinja_enter(dt_jinja_job *job)
{
    if (job->depth == MAX_DEPTH) {
        dt_jinja_fail(job, "the template nests past the limit of %d levels", MAX_DEPTH);
    }
    bool entered = dt_jinja_step(job, 1);
    job->depth += entered;
    return entered;
}

void *dt_jinja_allocate(dt_jinja_job *job, size_t count, size_t item_bytes)
{
    size_t n_bytes = dt_size_mul(count, item_bytes);
    if (n_bytes > MAX_MEMORY_BYTES || job->n_allocated_bytes + n_bytes > MAX_MEMORY_BYTES) {
        dt_jinja_fail(job, "the template needs more than the limit of %d bytes of memory", MAX_MEMORY_BYTES);
    }
    if (job->status != DT_OK) {
        return NULL;
    }
    n_bytes = DT_ROUND_UP(n_bytes, sizeof(int64_t));
    if (!job->blocks || job->blocks->n_free_bytes < n_bytes) {
        size_t n_block_bytes = DT_MAX(n_bytes, BLOCK_BYTES);
        block *fresh = calloc(1, sizeof *fresh + n_block_bytes);
        if (!fresh) {
            job->status = DT_FAIL_MEMORY(job->error);
            return NULL;
        }
        fresh->next = job->blocks;
        fresh->n_free_bytes = n_block_bytes;
        job->blocks = fresh;
        job->n_allocated_bytes += n_block_bytes;
    }
    job->blocks->n_free_bytes -= n_bytes;
    return (char *)job->blocks->data + job->blocks->n_free_bytes;
}

void dt_jinja_release(dt_jinja_job *job)
{
    while (job->blocks) {
        block *next = job->blocks->next;
        free(job->blocks);
        job->blocks = next;
    }
}

void dt_jinja_write(dt_jinja_job *job, dt_buffer *out, dt_span text)
{
    if (out->n_bytes + text.n_bytes > DT_JINJA_MAX_TEXT_BYTES) {
        dt_jinja_fail(job, "the template makes text past the limit of %d bytes", DT_JINJA_MAX_TEXT_BYTES);
    }
    if (dt_jinja_step(job, 1 + text.n_bytes / 16)) {
        dt_span_append(out, text);
        job->status = dt_buffer_status(out, job->error);
    }
}

dt_value dt_value_take(dt_jinja_job *job, dt_buffer *buffer)
{
    if (job->status == DT_OK) {
        job->status = dt_buffer_status(buffer, job->error);
    }
    dt_span text = dt_span_of("");
    char *copy = dt_jinja_allocate(job, buffer->n_bytes + 1, 1);
    if (copy) {
        text = (dt_span){memcpy(copy, dt_buffer_text(buffer), buffer->n_bytes), buffer->n_bytes};
    }
    dt_buffer_free(buffer);
    return dt_value_string(text);
}

dt_value dt_value_collection(dt_jinja_job *job, dt_value_kind kind, size_t capacity)
{
    size_t entry_bytes = sizeof(dt_value) * (kind == DT_VALUE_DICT ? 2 : 1);
    return (dt_value){.kind = kind, .items = dt_jinja_allocate(job, capacity, entry_bytes)};
}

void dt_value_push(dt_value *list, dt_value item)
{
    if (list->items) {
        list->items[list->n_items++] = item;
    }
}

dt_value *dt_value_find(dt_jinja_job *job, dt_value dict, dt_value key)
{
    for (size_t index = 0; index < dict.n_items && job->status == DT_OK; index++) {
        if (dt_value_equal(job, dict.items[2 * index], key)) {
            return &dict.items[2 * index + 1];
        }
    }
    return NULL;
}

void dt_value_put(dt_jinja_job *job, dt_value *dict, dt_value key, dt_value item)
{
    dt_value *existing = dt_value_find(job, *dict, key);
    if (existing) {
        *existing = item;
    } else if (dict->items) {
        dict->items[2 * dict->n_items] = key;
        dict->items[2 * dict->n_items++ + 1] = item;
    }
}

static dt_value collect_json(dt_jinja_job *job, json_t *json)
{
    dt_value_kind kind = json_is_array(json) ? DT_VALUE_LIST : DT_VALUE_DICT;
    dt_value value = dt_value_collection(job, kind, json_array_size(json) + json_object_size(json));
    size_t index;
    const char *key;
    json_t *item;
    json_array_foreach (json, index, item) {
        dt_value_push(&value, dt_value_from_json(job, item));
    }
    json_object_foreach (json, key, item) {
        dt_value_put(job, &value, dt_value_string(dt_span_of(key)), dt_value_from_json(job, item));
    }
    return value;
}

dt_value dt_value_from_json(dt_jinja_job *job, const json_t *json)
{
    switch (json_typeof(json)) {
    case JSON_NULL:
        return (dt_value){.kind = DT_VALUE_NONE};
    case JSON_TRUE:
    case JSON_FALSE:
        return dt_value_bool(json_typeof(json) == JSON_TRUE);
    case JSON_INTEGER:
        return dt_value_int(json_integer_value(json));
    case JSON_STRING:
        return dt_value_string(dt_span_of_json(json));
    case JSON_REAL:
        return dt_jinja_fail(job, "a message holds the fraction %g; pass it as a string",
                             json_real_value(json));
    default:
        if (!dt_jinja_enter(job)) {
            return DT_UNDEFINED;
        }
        dt_value value = collect_json(job, (json_t *)json);
        job->depth--;
        return value;
    }
}

bool dt_value_truth(dt_value value)
{
    if (value.kind <= DT_VALUE_INT) {
        return value.number != 0;
    }
    return value.kind == DT_VALUE_STRING ? value.text.n_bytes > 0
                                         : value.kind > DT_VALUE_DICT || value.n_items > 0;
}

static bool have_equal_items(dt_jinja_job *job, dt_value a, dt_value b)
{
    bool is_dict = a.kind == DT_VALUE_DICT;
    bool equal = a.n_items == b.n_items;
    for (size_t index = 0; equal && index < a.n_items; index++) {
        const dt_value *other = is_dict ? dt_value_find(job, b, a.items[2 * index]) : &b.items[index];
        equal = other && dt_value_equal(job, a.items[is_dict ? 2 * index + 1 : index], *other);
    }
    return equal;
}

bool dt_value_equal(dt_jinja_job *job, dt_value a, dt_value b)
{
    if (!dt_jinja_enter(job)) {
        return false;
    }
    bool equal = false;
    if (dt_value_is_number(a) && dt_value_is_number(b)) {
        equal = a.number == b.number;
    } else if (a.kind != b.kind || a.kind <= DT_VALUE_NONE) {
        equal = a.kind == b.kind;
    } else if (a.kind == DT_VALUE_STRING) {
        equal =
            dt_jinja_step(job, DT_MIN(a.text.n_bytes, b.text.n_bytes) / 256) && dt_span_equal(a.text, b.text);
    } else if (a.kind == DT_VALUE_VIEW || a.kind > DT_VALUE_DICT) {
        dt_jinja_misuse(job, dt_span_of("=="), a);
    } else {
        equal = have_equal_items(job, a, b);
    }
    job->depth--;
    return equal;
}

dt_value dt_value_iterate(dt_jinja_job *job, dt_value value)
{
    dt_value list = {.kind = DT_VALUE_LIST};
    if (dt_value_is_list(value)) {
        list.items = value.items;
        list.n_items = value.n_items;
    } else if (value.kind == DT_VALUE_DICT) {
        list = dt_value_collection(job, DT_VALUE_LIST, value.n_items);
        for (size_t index = 0; index < value.n_items; index++) {
            dt_value_push(&list, value.items[2 * index]);
        }
    } else if (value.kind == DT_VALUE_STRING) {
        list = dt_value_collection(job, DT_VALUE_LIST, value.text.n_bytes);
        for (size_t at = 0, start = 0; at < value.text.n_bytes; start = at) {
            dt_utf8_next(value.text, &at);
            dt_value_push(&list, dt_value_string(dt_span_cut(value.text, start, at)));
        }
    } else if (value.kind == DT_VALUE_GENERATOR && value.items[0].kind == DT_VALUE_LIST) {
        list = value.items[0];
        value.items[0] = DT_UNDEFINED;
    } else if (value.kind != DT_VALUE_UNDEFINED) {
        dt_jinja_misuse(job, dt_span_of(value.kind == DT_VALUE_GENERATOR ? "a second pass" : "iteration"),
                        value);
    }
    dt_jinja_step(job, list.n_items / 4);
    return list;
}

static void print_text(printer *to, const char *text)
{
    dt_jinja_write(to->job, &to->out, dt_span_of(text));
}

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void print_string(printer *to, dt_span text)
{
    bool suits_double = memchr(text.data, '\'', text.n_bytes) && !memchr(text.data, '"', text.n_bytes);
    const char *quote = to->as_json || suits_double ? "\"" : "'";
    const char *named = to->as_json ? "\n\r\t\b\f" : "\n\r\t";
    print_text(to, quote);
    for (size_t at = 0, start = 0; at < text.n_bytes && to->job->status == DT_OK; start = at) {
        int32_t code = dt_utf8_next(text, &at);
        const char *name = code > 0 && code < ' ' ? strchr(named, code) : NULL;
        char escape[16] = "";
        if (name || code == '\\' || code == *quote) {
            snprintf(escape, sizeof escape, "\\%c", name ? "nrtbf"[name - named] : code);
        } else if (to->as_json ? code < ' ' : !is_printable(code)) {
            int size = code > 0xffff ? 2 : code > 0xff || to->as_json;
            snprintf(escape, sizeof escape, "\\%c%0*x", "xuU"[size], 2 << size, (unsigned)code);
        }
        dt_jinja_write(to->job, &to->out, *escape ? dt_span_of(escape) : dt_span_cut(text, start, at));
    }
    print_text(to, quote);
}

static void print_break(printer *to, int64_t level, const char *when_flat)
{
    print_text(to, to->indent < 0 ? when_flat : "\n");
    for (int64_t count = 0; count < level * to->indent && to->job->status == DT_OK; count++) {
        print_text(to, " ");
    }
}

static void print_value(printer *to, dt_value value, int64_t level);

static void print_collection(printer *to, dt_value value, int64_t level)
{
    bool is_dict = value.kind == DT_VALUE_DICT;
    bool is_tuple = value.kind == DT_VALUE_TUPLE && !to->as_json;
    print_text(to, is_dict ? "{" : is_tuple ? "(" : "[");
    for (size_t index = 0; index < value.n_items && to->job->status == DT_OK; index++) {
        print_text(to, index > 0 ? "," : "");
        print_break(to, level + 1, index > 0 ? " " : "");
        if (is_dict) {
            if (to->as_json && value.items[2 * index].kind != DT_VALUE_STRING) {
                dt_jinja_misuse(to->job, dt_span_of("tojson of a key"), value.items[2 * index]);
            }
            print_value(to, value.items[2 * index], level + 1);
            print_text(to, ": ");
        }
        print_value(to, value.items[is_dict ? 2 * index + 1 : index], level + 1);
    }
    if (value.n_items > 0) {
        print_break(to, level, is_tuple && value.n_items == 1 ? "," : "");
    }
    print_text(to, is_dict ? "}" : is_tuple ? ")" : "]");
}

static void print_value(printer *to, dt_value value, int64_t level)
{
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    if (!dt_jinja_enter(to->job)) {
        return;
    }
    if (value.kind == DT_VALUE_NONE || value.kind == DT_VALUE_BOOL) {
        print_text(to, words[to->as_json][value.kind == DT_VALUE_NONE ? 2 : value.number]);
    } else if (value.kind == DT_VALUE_INT) {
        dt_buffer_printf(&to->out, "%lld", (long long)value.number);
    } else if (value.kind == DT_VALUE_STRING) {
        print_string(to, value.text);
    } else if (value.kind == DT_VALUE_LIST || value.kind == DT_VALUE_TUPLE || value.kind == DT_VALUE_DICT) {
        print_collection(to, value, level);
    } else {
        dt_jinja_misuse(to->job, dt_span_of(to->as_json ? "tojson" : "printing"), value);
    }
    to->job->depth--;
}

dt_span dt_value_text(dt_jinja_job *job, dt_value value)
{
    if (value.kind == DT_VALUE_STRING || value.kind == DT_VALUE_UNDEFINED) {
        return value.kind == DT_VALUE_STRING ? value.text : dt_span_of("");
    }
    printer to = {.job = job, .indent = -1};
    print_value(&to, value, 0);
    return dt_value_take(job, &to.out).text;
}

dt_value dt_value_to_json(dt_jinja_job *job, dt_value value, int64_t indent)
{
    printer to = {.job = job, .as_json = true, .indent = DT_MIN(indent, DT_JINJA_MAX_TEXT_BYTES)};
    print_value(&to, value, 0);
    return dt_value_take(job, &to.out);
}

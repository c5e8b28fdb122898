/* Python's methods of strings and dicts, and a template's global functions. */
#include "engine/base/size.h"
#include "engine/text/jinja_library.h"

#include <time.h>

enum { MAX_RANGE = 100000 };

typedef struct {
    const char *names;
    const char *parameters;
    dt_value (*run)(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments);
} method;

void dt_jinja_arguments(dt_jinja_job *job, const dt_jinja_call *call, const char *parameters,
                        dt_value values[4])
{
    size_t n_used = 0;
    const char *next = parameters;
    for (size_t index = 0; index < 4; index++) {
        dt_span name = {next, strcspn(next, " ")};
        next += name.n_bytes + (next[name.n_bytes] == ' ');
        const dt_value *given = index < call->positional.n_items
                                    ? &call->positional.items[index]
                                    : dt_value_find(job, call->keywords, dt_value_string(name));
        bool is_used = given && name.n_bytes > 0;
        values[index] = is_used ? *given : DT_UNDEFINED;
        n_used += is_used;
    }
    if (n_used < call->positional.n_items + call->keywords.n_items) {
        dt_jinja_fail(job, "'%.*s' has an unsupported argument; it takes (%s)", DT_SPAN_QUOTE(call->name),
                      parameters);
    }
}

static bool is_absent(dt_value value)
{
    return value.kind <= DT_VALUE_NONE;
}

static dt_span text_argument(dt_jinja_job *job, dt_span name, dt_value argument)
{
    if (argument.kind != DT_VALUE_STRING) {
        dt_jinja_misuse(job, name, argument);
        return dt_span_of("");
    }
    return argument.text;
}

/* The separator of `split` or the pattern of `replace`. */
static dt_span needle_argument(dt_jinja_job *job, dt_span name, dt_value argument)
{
    dt_span needle = text_argument(job, name, argument);
    if (needle.n_bytes == 0) {
        dt_jinja_fail(job, "'%.*s' of an empty string is unsupported", DT_SPAN_QUOTE(name));
    }
    return needle;
}

/* Whether text[start, end), one character, is among `characters`, or is white space when they are absent. */
static bool is_stripped(dt_jinja_job *job, dt_span text, size_t start, size_t end, dt_value characters)
{
    if (is_absent(characters)) {
        return dt_utf8_is_python_space(dt_utf8_next(text, &start));
    }
    dt_value character = dt_value_string(dt_span_cut(text, start, end));
    dt_value set = dt_value_string(text_argument(job, dt_span_of("strip"), characters));
    return dt_value_truth(dt_jinja_binary(job, dt_span_of("in"), character, set));
}

static dt_value strip(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    size_t start = 0;
    size_t end = self.text.n_bytes;
    for (size_t at = start; *name.data != 'r' && start < end && dt_jinja_step(job, 1); start = at) {
        dt_utf8_next(self.text, &at);
        if (!is_stripped(job, self.text, start, at, arguments[0])) {
            break;
        }
    }
    for (size_t at = end; *name.data != 'l' && start < end && dt_jinja_step(job, 1); end = at) {
        dt_utf8_previous(self.text, &at);
        if (!is_stripped(job, self.text, at, end, arguments[0])) {
            break;
        }
    }
    return dt_value_string(dt_span_cut(self.text, start, end));
}

static dt_value has_affix(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    bool is_tuple = arguments[0].kind == DT_VALUE_TUPLE;
    for (size_t index = 0; index < (is_tuple ? arguments[0].n_items : 1); index++) {
        dt_span affix = text_argument(job, name, is_tuple ? arguments[0].items[index] : arguments[0]);
        size_t start = *name.data == 's' ? 0 : self.text.n_bytes - DT_MIN(affix.n_bytes, self.text.n_bytes);
        if (dt_jinja_step(job, 1 + affix.n_bytes / 256) &&
            dt_span_starts(dt_span_cut(self.text, start, self.text.n_bytes), affix)) {
            return dt_value_bool(true);
        }
    }
    return dt_value_bool(false);
}

static bool is_not_space(int32_t code)
{
    return !dt_utf8_is_python_space(code);
}

/* Counts the pieces, and adds them to `list` if it has items. An empty separator splits at white space. */
static size_t cut_pieces(dt_span rest, dt_span separator, int64_t max_cuts, dt_value *list)
{
    bool at_space = separator.n_bytes == 0;
    for (size_t n_pieces = 0;; n_pieces++) {
        rest = at_space ? dt_utf8_trim_start(rest, dt_utf8_is_python_space) : rest;
        if (at_space && rest.n_bytes == 0) {
            return n_pieces;
        }
        size_t end = (int64_t)n_pieces == max_cuts ? rest.n_bytes
                     : at_space ? rest.n_bytes - dt_utf8_trim_start(rest, is_not_space).n_bytes
                                : dt_span_find(rest, 0, separator);
        dt_value_push(list, dt_value_string(dt_span_cut(rest, 0, end)));
        if (end == rest.n_bytes) {
            return n_pieces + 1;
        }
        rest = dt_span_cut(rest, end + separator.n_bytes, rest.n_bytes);
    }
}

static dt_value split_at(dt_jinja_job *job, dt_span text, dt_span separator, dt_value limit)
{
    if (limit.kind != DT_VALUE_UNDEFINED && !dt_value_is_number(limit)) {
        return dt_jinja_misuse(job, dt_span_of("use as a count"), limit);
    }
    int64_t max_cuts = dt_value_is_number(limit) ? limit.number : -1;
    dt_value list = {.kind = DT_VALUE_LIST};
    dt_jinja_step(job, text.n_bytes / 8);
    list = dt_value_collection(job, DT_VALUE_LIST, cut_pieces(text, separator, max_cuts, &list));
    cut_pieces(text, separator, max_cuts, &list);
    return list;
}

static dt_value split(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    dt_span separator = is_absent(arguments[0]) ? dt_span_of("") : needle_argument(job, name, arguments[0]);
    return split_at(job, self.text, separator, arguments[1]);
}

static dt_value replace(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    dt_value pieces = split_at(job, self.text, needle_argument(job, name, arguments[0]), arguments[2]);
    return dt_jinja_join(job, pieces, text_argument(job, name, arguments[1]));
}

static dt_value join(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    dt_value list = dt_value_iterate(job, arguments[0]);
    for (size_t index = 0; index < list.n_items; index++) {
        text_argument(job, name, list.items[index]);
    }
    return dt_jinja_join(job, list, self.text);
}

/* Python's case rules outside ASCII depend on context and can change a string's length. */
static dt_value change_case(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    (void)arguments;
    dt_buffer out = {0};
    dt_jinja_write(job, &out, self.text);
    for (size_t at = 0; at < out.n_bytes && dt_jinja_step(job, 1); at++) {
        bool upper = *name.data == 'u' || (*name.data == 'c' && at == 0);
        if (out.data[at] & 0x80) {
            dt_jinja_fail(job, "'%.*s' is unsupported outside ASCII", DT_SPAN_QUOTE(name));
        } else if (out.data[at] >= (upper ? 'a' : 'A') && out.data[at] <= (upper ? 'z' : 'Z')) {
            out.data[at] ^= 'a' - 'A';
        }
    }
    return dt_value_take(job, &out);
}

static dt_value get(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    (void)name;
    const dt_value *found = dt_value_find(job, self, arguments[0]);

    /* An undefined default has a name, where an absent one has none. */
    bool has_default = arguments[1].kind != DT_VALUE_UNDEFINED || arguments[1].text.n_bytes > 0;
    return found ? *found : has_default ? arguments[1] : (dt_value){.kind = DT_VALUE_NONE};
}

static dt_value view(dt_jinja_job *job, dt_span name, dt_value self, const dt_value *arguments)
{
    (void)arguments;
    dt_value list = dt_value_collection(job, DT_VALUE_VIEW, self.n_items);
    for (size_t index = 0; index < self.n_items; index++) {
        dt_value pair = {.kind = DT_VALUE_TUPLE, .items = &self.items[2 * index], .n_items = 2};
        dt_value_push(&list, *name.data == 'i' ? pair : pair.items[*name.data == 'v']);
    }
    return list;
}

dt_value dt_jinja_method(dt_jinja_job *job, dt_value object, const dt_jinja_call *call)
{
    static const method of_string[] = {
        {"strip lstrip rstrip", "chars", strip},
        {"startswith endswith", "affix", has_affix},
        {"split", "sep maxsplit", split},
        {"replace", "old new count", replace},
        {"join", "items", join},
        {"upper lower capitalize", "", change_case},
        {0},
    };
    static const method of_dict[] = {{"get", "key default", get}, {"items keys values", "", view}, {0}};
    const method *entry = object.kind == DT_VALUE_STRING ? of_string
                          : object.kind == DT_VALUE_DICT ? of_dict
                                                         : NULL;
    for (; entry && entry->names; entry++) {
        if (dt_span_among(call->name, entry->names)) {
            dt_value arguments[4];
            dt_jinja_arguments(job, call, entry->parameters, arguments);
            return entry->run(job, call->name, object, arguments);
        }
    }
    return dt_jinja_misuse(job, call->name, object);
}

static dt_value range(dt_jinja_job *job, const dt_jinja_call *call)
{
    dt_value given[4];
    dt_jinja_arguments(job, call, "0 1 2", given);
    size_t n_given = call->positional.n_items;
    int64_t at = n_given > 1 ? given[0].number : 0;
    int64_t stop = given[n_given > 1].number;
    int64_t step = n_given > 2 ? given[2].number : 1;
    for (size_t index = 0; index < DT_MIN(DT_MAX(n_given, 1), 3); index++) {
        if (!dt_value_is_number(given[index]) || given[index].number != (int32_t)given[index].number) {
            return dt_jinja_fail(job, "'range' takes 32-bit integers");
        }
    }
    int64_t count = step == 0 ? INT64_MAX : DT_MAX((stop - at + step + (step > 0 ? -1 : 1)) / step, 0);
    if (count > MAX_RANGE) {
        return dt_jinja_fail(job, "a range is past the limit of %d items", MAX_RANGE);
    }
    dt_value list = dt_value_collection(job, DT_VALUE_VIEW, (size_t)count);
    for (; count > 0; count--, at += step) {
        dt_value_push(&list, dt_value_int(at));
    }
    return list;
}

static dt_value format_now(dt_jinja_job *job, dt_span format)
{
    dt_buffer text = {0};
    dt_span_append(&text, format);
    char formatted[256];
    struct tm local;
    time_t now = time(NULL);
    localtime_r(&now, &local);
    size_t n_bytes = strftime(formatted, sizeof formatted, dt_buffer_text(&text), &local);

    /* Python's own %f, and its empty %z and %Z for a time with no zone, differ from C's. */
    const char *spelled = dt_buffer_text(&text);
    if (n_bytes == 0 || strstr(spelled, "%f") || strcasestr(spelled, "%z")) {
        dt_jinja_fail(job, "the time format '%.*s' is unsupported", DT_SPAN_QUOTE(format));
    }
    dt_buffer_truncate(&text, 0);
    dt_buffer_append(&text, formatted, n_bytes);
    return dt_value_take(job, &text);
}

void dt_jinja_bind_functions(dt_jinja_job *job, dt_jinja_scope *scope)
{
    static const char *const names[] = {"range", "dict", "namespace", "raise_exception", "strftime_now"};
    for (size_t index = 0; index < DT_COUNT(names); index++) {
        dt_span name = dt_span_of(names[index]);
        dt_jinja_bind(job, scope, name, (dt_value){.kind = DT_VALUE_FUNCTION, .text = name});
    }
}

dt_value dt_jinja_function(dt_jinja_job *job, const dt_jinja_call *call)
{
    if (dt_span_is(call->name, "range")) {
        return range(job, call);
    }
    if (dt_span_among(call->name, "raise_exception strftime_now")) {
        bool raises = *call->name.data == 'r';
        dt_value arguments[4];
        dt_jinja_arguments(job, call, raises ? "message" : "format", arguments);
        dt_span text = dt_value_text(job, arguments[0]);
        return raises ? dt_jinja_fail(job, "the template refuses these messages: %.*s", DT_SPAN_QUOTE(text))
                      : format_now(job, text);
    }
    if (call->positional.n_items > 0) {
        return dt_jinja_fail(job, "'%.*s' takes only keyword arguments", DT_SPAN_QUOTE(call->name));
    }
    if (dt_span_is(call->name, "dict")) {
        return call->keywords;
    }
    dt_value space = {.kind = DT_VALUE_NAMESPACE, .scope = dt_jinja_scope_create(job, NULL)};
    for (size_t index = 0; index < call->keywords.n_items; index++) {
        const dt_value *pair = &call->keywords.items[2 * index];
        dt_jinja_bind(job, space.scope, pair[0].text, pair[1]);
    }
    return space;
}

/* Jinja's filters and tests. */
#include "engine/base/size.h"
#include "engine/text/jinja_library.h"

#define KIND(name) (1U << DT_VALUE_##name)
#define SIZED (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(VIEW) | KIND(DICT))

static bool test_kind(dt_span name, dt_value subject, bool *result)
{
    static const struct {
        const char *name;
        unsigned kinds;
    } tests[] = {
        {"defined", ~KIND(UNDEFINED)},
        {"undefined", KIND(UNDEFINED)},
        {"none", KIND(NONE)},
        {"boolean", KIND(BOOL)},
        {"integer", KIND(INT)},
        {"float", 0},
        {"number", KIND(INT) | KIND(BOOL)},
        {"string", KIND(STRING)},
        {"mapping", KIND(DICT)},
        {"sequence", SIZED},
        {"iterable", SIZED | KIND(GENERATOR) | KIND(LOOP)},
    };
    for (size_t index = 0; index < DT_COUNT(tests); index++) {
        if (dt_span_is(name, tests[index].name)) {
            *result = tests[index].kinds >> subject.kind & 1U;
            return true;
        }
    }
    return false;
}

bool dt_jinja_test(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call)
{
    static const char *const comparisons[][2] = {{"==", "== eq equalto"},
                                                 {"!=", "!= ne"},
                                                 {"<", "< lt lessthan"},
                                                 {">", "> gt greaterthan"},
                                                 {"<=", "<= le"},
                                                 {">=", ">= ge"},
                                                 {"in", "in"}};
    for (size_t index = 0; index < DT_COUNT(comparisons); index++) {
        if (dt_span_among(call->name, comparisons[index][1]) && call->positional.n_items == 1) {
            dt_span symbol = dt_span_of(comparisons[index][0]);
            return dt_value_truth(dt_jinja_binary(job, symbol, subject, call->positional.items[0]));
        }
    }
    bool result = false;
    if (dt_span_among(call->name, "true false")) {
        result = subject.kind == DT_VALUE_BOOL && subject.number == (*call->name.data == 't');
    } else if (dt_span_among(call->name, "odd even")) {
        result = dt_jinja_binary(job, dt_span_of("%"), subject, dt_value_int(2)).number ==
                 (*call->name.data == 'o');
    } else if (!test_kind(call->name, subject, &result) ||
               (subject.kind == DT_VALUE_VIEW && dt_span_is(call->name, "sequence"))) {
        dt_jinja_fail(job, "the test '%.*s' is unsupported", DT_SPAN_QUOTE(call->name));
    }
    dt_value unused[4];
    dt_jinja_arguments(job, call, "", unused);
    return result;
}

static dt_value generate(dt_jinja_job *job, dt_value list)
{
    dt_value generator = dt_value_collection(job, DT_VALUE_GENERATOR, 1);
    dt_value_push(&generator, dt_value_iterate(job, list));
    return generator.items ? generator : DT_UNDEFINED;
}

/* Follows a dotted path such as "function.name". */
static dt_value follow(dt_jinja_job *job, dt_value item, dt_value path)
{
    if (path.kind != DT_VALUE_STRING) {
        return dt_jinja_index(job, item, path, false);
    }
    for (size_t at = 0; at <= path.text.n_bytes && dt_jinja_step(job, 1 + path.text.n_bytes / 256);) {
        size_t end = dt_span_find(path.text, at, dt_span_of("."));
        if (end > at && path.text.data[at] >= '0' && path.text.data[at] <= '9') {
            return dt_jinja_fail(job, "a number in the attribute '%.*s' is unsupported",
                                 DT_SPAN_QUOTE(path.text));
        }
        item = dt_jinja_index(job, item, dt_value_string(dt_span_cut(path.text, at, end)), false);
        at = end + 1;
    }
    return item;
}

/* Takes the first positional argument off a call. */
static dt_value shift(dt_jinja_job *job, dt_jinja_call *call)
{
    if (call->positional.n_items == 0) {
        return dt_jinja_fail(job, "'%.*s' lacks an argument or has an unsupported one",
                             DT_SPAN_QUOTE(call->name));
    }
    call->positional.n_items--;
    return *call->positional.items++;
}

/* The lazy filters yield nothing for a false subject, none included. */
static dt_value lazy_items(dt_jinja_job *job, dt_value subject)
{
    return dt_value_iterate(job, dt_value_truth(subject) ? subject : DT_UNDEFINED);
}

static dt_value select_items(dt_jinja_job *job, dt_value subject, dt_jinja_call test)
{
    bool wanted = *test.name.data == 's';
    bool by_attribute = dt_span_among(test.name, "selectattr rejectattr");
    dt_value path = by_attribute ? shift(job, &test) : DT_UNDEFINED;
    bool has_test = test.positional.n_items > 0;
    test.name = has_test ? dt_value_text(job, shift(job, &test)) : test.name;
    dt_value list = lazy_items(job, subject);
    dt_value kept = dt_value_collection(job, DT_VALUE_LIST, list.n_items);
    for (size_t index = 0; index < list.n_items && dt_jinja_step(job, 8); index++) {
        dt_value tested = by_attribute ? follow(job, list.items[index], path) : list.items[index];
        if ((has_test ? dt_jinja_test(job, tested, &test) : dt_value_truth(tested)) == wanted) {
            dt_value_push(&kept, list.items[index]);
        }
    }
    return generate(job, kept);
}

static dt_value map_items(dt_jinja_job *job, dt_value subject, dt_jinja_call filter)
{
    bool by_attribute = filter.positional.n_items == 0 && filter.keywords.n_items > 0;
    dt_value arguments[4] = {DT_UNDEFINED, DT_UNDEFINED};
    if (by_attribute) {
        dt_jinja_arguments(job, &filter, "attribute default", arguments);
    } else {
        filter.name = dt_value_text(job, shift(job, &filter));
    }
    dt_value list = lazy_items(job, subject);
    dt_value mapped = dt_value_collection(job, DT_VALUE_LIST, list.n_items);
    for (size_t index = 0; index < list.n_items && dt_jinja_step(job, 8) && dt_jinja_enter(job); index++) {
        dt_value item = by_attribute ? follow(job, list.items[index], arguments[0])
                                     : dt_jinja_filter(job, list.items[index], &filter);
        dt_value_push(&mapped, item.kind == DT_VALUE_UNDEFINED && arguments[1].kind > DT_VALUE_NONE
                                   ? arguments[1]
                                   : item);
        job->depth--;
    }
    return generate(job, mapped);
}

static dt_value length(dt_jinja_job *job, dt_value subject)
{
    if (!(SIZED >> subject.kind & 1U)) {
        return dt_jinja_misuse(job, dt_span_of("length"), subject);
    }
    if (subject.kind != DT_VALUE_STRING) {
        return dt_value_int(subject.kind == DT_VALUE_UNDEFINED ? 0 : (int64_t)subject.n_items);
    }
    int64_t n_characters = 0;
    dt_jinja_step(job, subject.text.n_bytes / 16);
    for (size_t at = 0; at < subject.text.n_bytes; n_characters++) {
        dt_utf8_next(subject.text, &at);
    }
    return dt_value_int(n_characters);
}

static dt_value reverse(dt_jinja_job *job, dt_value subject)
{
    const dt_value backwards[3] = {{.kind = DT_VALUE_NONE}, {.kind = DT_VALUE_NONE}, dt_value_int(-1)};
    bool is_text = subject.kind == DT_VALUE_STRING;
    dt_value reversed = dt_jinja_slice(job, is_text ? subject : dt_value_iterate(job, subject), backwards);
    return is_text || subject.kind == DT_VALUE_GENERATOR ? reversed : generate(job, reversed);
}

static dt_value apply_plain(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call)
{
    dt_span name = call->name;
    if (dt_span_among(name, "length count")) {
        return length(job, subject);
    }
    if (dt_span_is(name, "string")) {
        return dt_value_string(dt_value_text(job, subject));
    }
    if (dt_span_is(name, "list")) {
        return dt_value_iterate(job, subject);
    }
    if (dt_span_among(name, "first last")) {
        return dt_jinja_index(job, dt_value_iterate(job, subject), dt_value_int(*name.data == 'f' ? 0 : -1),
                              false);
    }
    if (dt_span_is(name, "items")) {
        return generate(job,
                        subject.kind == DT_VALUE_UNDEFINED ? subject : dt_jinja_method(job, subject, call));
    }
    if (dt_span_is(name, "reverse")) {
        return reverse(job, subject);
    }
    if (dt_span_is(name, "int") && dt_value_is_number(subject)) {
        return dt_value_int(subject.number);
    }
    return dt_jinja_fail(job, "the filter '%.*s' is unsupported", DT_SPAN_QUOTE(name));
}

static dt_value to_json(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call)
{
    dt_value arguments[4];
    dt_jinja_arguments(job, call, "ensure_ascii indent", arguments);
    dt_value indent = arguments[1];
    if (dt_value_truth(arguments[0]) || indent.kind > DT_VALUE_INT) {
        return dt_jinja_fail(job,
                             "'tojson' with ensure_ascii, or an indent that is not a number, is unsupported");
    }
    return dt_value_to_json(job, subject, dt_value_is_number(indent) ? DT_MAX(indent.number, 0) : -1);
}

dt_value dt_jinja_filter(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call)
{
    dt_span name = call->name;
    dt_value arguments[4];
    if (dt_span_among(name, "trim upper lower capitalize replace")) {
        dt_jinja_call as_method = *call;
        as_method.name = dt_span_is(name, "trim") ? dt_span_of("strip") : name;
        return dt_jinja_method(job, dt_value_string(dt_value_text(job, subject)), &as_method);
    }
    if (dt_span_among(name, "select reject selectattr rejectattr")) {
        return select_items(job, subject, *call);
    }
    if (dt_span_is(name, "map")) {
        return map_items(job, subject, *call);
    }
    if (dt_span_is(name, "tojson")) {
        return to_json(job, subject, call);
    }
    if (dt_span_is(name, "join")) {
        dt_jinja_arguments(job, call, "d", arguments);
        return dt_jinja_join(job, subject, dt_value_text(job, arguments[0]));
    }
    if (dt_span_among(name, "default d")) {
        dt_jinja_arguments(job, call, "default_value boolean", arguments);
        bool is_given = call->positional.n_items > 0 || arguments[0].kind != DT_VALUE_UNDEFINED;
        bool is_kept =
            dt_value_truth(arguments[1]) ? dt_value_truth(subject) : subject.kind != DT_VALUE_UNDEFINED;
        return is_kept ? subject : is_given ? arguments[0] : dt_value_string(dt_span_of(""));
    }
    dt_value result = apply_plain(job, subject, call);
    dt_jinja_arguments(job, call, "", arguments);
    return result;
}

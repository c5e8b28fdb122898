#include "engine/base/size.h"
#include "engine/text/jinja_library.h"

dt_jinja_scope *dt_jinja_scope_create(dt_jinja_job *job, dt_jinja_scope *parent)
{
    dt_jinja_scope *scope = dt_jinja_allocate(job, 1, sizeof *scope);
    if (scope) {
        scope->parent = parent;
    }
    return scope;
}

static dt_jinja_binding *find_binding(dt_jinja_job *job, const dt_jinja_scope *scope, dt_span name)
{
    dt_jinja_binding *binding = scope->bindings;
    while (binding && dt_jinja_step(job, 1 + name.n_bytes / 256) && !dt_span_equal(binding->name, name)) {
        binding = binding->next;
    }
    return binding;
}

void dt_jinja_bind(dt_jinja_job *job, dt_jinja_scope *scope, dt_span name, dt_value value)
{
    if (!scope) {
        return;
    }
    dt_jinja_binding *binding = find_binding(job, scope, name);
    if (binding) {
        binding->value = value;
        return;
    }
    binding = dt_jinja_allocate(job, 1, sizeof *binding);
    if (binding) {
        *binding = (dt_jinja_binding){name, value, scope->bindings};
        scope->bindings = binding;
    }
}

dt_value dt_jinja_look_up(dt_jinja_job *job, const dt_jinja_scope *scope, dt_span name)
{
    for (; scope; scope = scope->parent) {
        const dt_jinja_binding *binding = find_binding(job, scope, name);
        if (binding) {
            return binding->value;
        }
    }
    return (dt_value){.text = name};
}

dt_value dt_jinja_join(dt_jinja_job *job, dt_value items, dt_span separator)
{
    dt_buffer text = {0};
    dt_value list = dt_value_iterate(job, items);
    for (size_t index = 0; index < list.n_items; index++) {
        dt_jinja_write(job, &text, index > 0 ? separator : dt_span_of(""));
        dt_jinja_write(job, &text, dt_value_text(job, list.items[index]));
    }
    return dt_value_take(job, &text);
}

static dt_value arithmetic(dt_jinja_job *job, dt_span symbol, int64_t left, int64_t right)
{
    int64_t result = 0;
    bool invalid;
    if (dt_span_is(symbol, "+")) {
        invalid = __builtin_add_overflow(left, right, &result);
    } else if (dt_span_is(symbol, "-")) {
        invalid = __builtin_sub_overflow(left, right, &result);
    } else if (dt_span_is(symbol, "*")) {
        invalid = __builtin_mul_overflow(left, right, &result);
    } else {
        invalid = right == 0 || left == INT64_MIN || dt_span_is(symbol, "/");
        if (!invalid) {
            /* Python rounds a quotient down, where C rounds it towards zero. */
            bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
            result = dt_span_is(symbol, "%") ? left % right + rounded_up * right : left / right - rounded_up;
        }
    }
    return invalid ? dt_jinja_fail(job, "%lld %.*s %lld is not a 64-bit integer", (long long)left,
                                   DT_SPAN_QUOTE(symbol), (long long)right)
                   : dt_value_int(result);
}

static bool contains(dt_jinja_job *job, dt_value whole, dt_value part)
{
    if (whole.kind == DT_VALUE_STRING) {
        if (part.kind != DT_VALUE_STRING) {
            return dt_value_truth(dt_jinja_misuse(job, dt_span_of("in a string"), part));
        }
        dt_jinja_step(job, whole.text.n_bytes / 16);
        return part.text.n_bytes == 0 || dt_span_find(whole.text, 0, part.text) < whole.text.n_bytes;
    }
    dt_value list = dt_value_iterate(job, whole);
    for (size_t index = 0; index < list.n_items; index++) {
        if (dt_value_equal(job, list.items[index], part)) {
            return true;
        }
    }
    return false;
}

/* `sign` is that of left - right. */
static dt_value order(dt_span symbol, int sign)
{
    return dt_value_bool(sign == 0 ? symbol.n_bytes == 2 : (sign < 0) == (*symbol.data == '<'));
}

static int compare_text(dt_jinja_job *job, dt_span left, dt_span right)
{
    size_t n_bytes = DT_MIN(left.n_bytes, right.n_bytes);
    int sign = dt_jinja_step(job, n_bytes / 256) ? memcmp(left.data, right.data, n_bytes) : 0;
    return sign != 0 ? sign : (left.n_bytes > n_bytes) - (right.n_bytes > n_bytes);
}

static dt_value add_lists(dt_jinja_job *job, dt_value left, dt_value right)
{
    dt_value sum = dt_value_collection(job, left.kind, left.n_items + right.n_items);
    for (size_t index = 0; index < left.n_items + right.n_items; index++) {
        dt_value_push(&sum, index < left.n_items ? left.items[index] : right.items[index - left.n_items]);
    }
    return sum;
}

static dt_value repeat(dt_jinja_job *job, dt_span text, int64_t count)
{
    dt_buffer out = {0};
    for (; count > 0 && job->status == DT_OK; count--) {
        dt_jinja_write(job, &out, text);
    }
    return dt_value_take(job, &out);
}

dt_value dt_jinja_binary(dt_jinja_job *job, dt_span symbol, dt_value left, dt_value right)
{
    bool orders = *symbol.data == '<' || *symbol.data == '>';
    bool adds = dt_span_is(symbol, "+") && left.kind == right.kind;
    if (dt_span_among(symbol, "== !=")) {
        return dt_value_bool(dt_value_equal(job, left, right) == (*symbol.data == '='));
    }
    if (dt_span_is(symbol, "in")) {
        return dt_value_bool(contains(job, right, left));
    }
    if (dt_span_is(symbol, "~") || (adds && left.kind == DT_VALUE_STRING)) {
        dt_value both = {.kind = DT_VALUE_LIST, .items = (dt_value[]){left, right}, .n_items = 2};
        return dt_jinja_join(job, both, dt_span_of(""));
    }
    if (dt_value_is_number(left) && dt_value_is_number(right)) {
        return orders ? order(symbol, (left.number > right.number) - (left.number < right.number))
                      : arithmetic(job, symbol, left.number, right.number);
    }
    if (adds && (left.kind == DT_VALUE_LIST || left.kind == DT_VALUE_TUPLE)) {
        return add_lists(job, left, right);
    }
    if (orders && left.kind == DT_VALUE_STRING && right.kind == DT_VALUE_STRING) {
        return order(symbol, compare_text(job, left.text, right.text));
    }
    if (dt_span_is(symbol, "*") && left.kind == DT_VALUE_STRING && dt_value_is_number(right)) {
        return repeat(job, left.text, right.number);
    }
    return dt_jinja_misuse(job, symbol, left.kind < right.kind ? left : right);
}

static dt_value item_at(dt_value list, int64_t index)
{
    return index >= 0 && (size_t)index < list.n_items ? list.items[index] : DT_UNDEFINED;
}

static dt_value loop_attribute(dt_jinja_job *job, dt_value loop, dt_span name)
{
    int64_t index = loop.number;
    int64_t length = (int64_t)loop.items[0].n_items;
    const struct {
        const char *name;
        dt_value value;
    } attributes[] = {
        {"index0", dt_value_int(index)},
        {"index", dt_value_int(index + 1)},
        {"revindex0", dt_value_int(length - index - 1)},
        {"revindex", dt_value_int(length - index)},
        {"first", dt_value_bool(index == 0)},
        {"last", dt_value_bool(index == length - 1)},
        {"length", dt_value_int(length)},
        {"previtem", item_at(loop.items[0], index - 1)},
        {"nextitem", item_at(loop.items[0], index + 1)},
    };
    for (size_t at = 0; at < DT_COUNT(attributes); at++) {
        if (dt_span_is(name, attributes[at].name)) {
            return attributes[at].value;
        }
    }
    return dt_jinja_misuse(job, name, loop);
}

/* Whether Python would find a method of this name, which has no value here until it is called. */
static bool names_method(dt_value object, dt_span name)
{
    if (object.kind == DT_VALUE_STRING) {
        return dt_span_among(name,
                             "capitalize center count encode endswith find format index join lower lstrip "
                             "partition replace rsplit rstrip split splitlines startswith strip title upper");
    }
    return object.kind == DT_VALUE_DICT ? dt_span_among(name, "copy fromkeys get items keys values")
                                        : dt_value_is_list(object) && dt_span_among(name, "copy count index");
}

dt_value dt_jinja_index(dt_jinja_job *job, dt_value object, dt_value key, bool is_attribute)
{
    bool is_name = key.kind == DT_VALUE_STRING;
    dt_span name = is_name ? key.text : dt_span_of("[]");
    const dt_value *found = object.kind == DT_VALUE_DICT ? dt_value_find(job, object, key) : NULL;
    if (object.kind == DT_VALUE_UNDEFINED || object.kind == DT_VALUE_VIEW || object.kind >= DT_VALUE_MACRO ||
        ((is_attribute || !found) && names_method(object, name))) {
        return dt_jinja_misuse(job, name, object);
    }
    if (object.kind == DT_VALUE_LOOP) {
        return loop_attribute(job, object, name);
    }
    if (object.kind == DT_VALUE_NAMESPACE) {
        return dt_jinja_look_up(job, object.scope, name);
    }
    if (dt_value_is_number(key) && (dt_value_is_list(object) || object.kind == DT_VALUE_STRING)) {
        dt_value list = object.kind == DT_VALUE_STRING ? dt_value_iterate(job, object) : object;
        return item_at(list, key.number < 0 ? key.number + (int64_t)list.n_items : key.number);
    }
    return found ? *found : (dt_value){.text = name};
}

/* Clamps as Python does. `absent` is the bound that none stands for. */
static int64_t slice_bound(dt_value bound, int64_t length, bool backwards, int64_t absent)
{
    if (bound.kind == DT_VALUE_NONE) {
        return absent;
    }
    return bound.number < 0 ? DT_MAX(bound.number + length, backwards ? -1 : 0)
                            : DT_MIN(bound.number, length - backwards);
}

dt_value dt_jinja_slice(dt_jinja_job *job, dt_value object, const dt_value bounds[3])
{
    int64_t step = bounds[2].kind == DT_VALUE_NONE ? 1 : bounds[2].number;
    for (int index = 0; index < 3; index++) {
        if (bounds[index].kind != DT_VALUE_NONE && !dt_value_is_number(bounds[index])) {
            return dt_jinja_misuse(job, dt_span_of("use as a slice bound"), bounds[index]);
        }
    }
    if (object.kind < DT_VALUE_STRING || object.kind > DT_VALUE_VIEW || step == 0 || step > INT32_MAX) {
        return dt_jinja_misuse(job, dt_span_of("this slice"), object);
    }
    dt_value list = dt_value_iterate(job, object);
    int64_t length = (int64_t)list.n_items;
    bool backwards = step < 0;
    int64_t at = slice_bound(bounds[0], length, backwards, backwards ? length - 1 : 0);
    int64_t stop = slice_bound(bounds[1], length, backwards, backwards ? -1 : length);
    bool is_text = object.kind == DT_VALUE_STRING;
    dt_value part = dt_value_collection(job, is_text ? DT_VALUE_LIST : object.kind, list.n_items);
    for (; backwards ? at > stop : at < stop; at += step) {
        dt_value_push(&part, list.items[at]);
    }
    return is_text ? dt_jinja_join(job, part, dt_span_of("")) : part;
}

/* Walks the tree. Each pass of a loop, each macro call and each captured block has its own scope; `if` has
 * none. */
#include "engine/text/jinja_library.h"
#include "engine/text/jinja_tree.h"

typedef dt_jinja_node node;
typedef enum { GO_ON, BREAK, CONTINUE } flow;

static dt_value evaluate(dt_jinja_job *job, dt_jinja_scope *scope, const node *expression);
static flow execute(dt_jinja_job *job, dt_jinja_scope *scope, const node *statements, dt_buffer *out);

static size_t count_nodes(const node *list)
{
    size_t n_nodes = 0;
    for (; list; list = list->next) {
        n_nodes++;
    }
    return n_nodes;
}

static dt_value evaluate_collection(dt_jinja_job *job, dt_jinja_scope *scope, const node *expression)
{
    dt_value collection = dt_value_collection(job, expression->value.kind, count_nodes(expression->parts[0]));
    for (const node *item = expression->parts[0]; item; item = item->next) {
        dt_value value = evaluate(job, scope, item);
        if (collection.kind == DT_VALUE_DICT) {
            item = item->next;
            dt_value_put(job, &collection, value, evaluate(job, scope, item));
        } else {
            dt_value_push(&collection, value);
        }
    }
    return collection;
}

/* The arguments of a call, filter or test. */
static dt_jinja_call evaluate_arguments(dt_jinja_job *job, dt_jinja_scope *scope, const node *caller,
                                        dt_span name)
{
    size_t n_arguments = count_nodes(caller->parts[1]);
    dt_jinja_call call = {name, dt_value_collection(job, DT_VALUE_LIST, n_arguments),
                          dt_value_collection(job, DT_VALUE_DICT, n_arguments)};
    for (const node *argument = caller->parts[1]; argument; argument = argument->next) {
        if (argument->kind == DT_NODE_KEYWORD) {
            dt_value value = evaluate(job, scope, argument->parts[0]);
            dt_value_put(job, &call.keywords, dt_value_string(argument->name), value);
        } else {
            dt_value_push(&call.positional, evaluate(job, scope, argument));
        }
    }
    return call;
}

static dt_value call_macro(dt_jinja_job *job, dt_value callee, const dt_jinja_call *call)
{
    dt_jinja_scope *scope = dt_jinja_scope_create(job, callee.scope);
    size_t n_used = 0;
    size_t index = 0;
    for (const node *parameter = callee.macro->parts[0]; parameter; parameter = parameter->next, index++) {
        const dt_value *given = index < call->positional.n_items
                                    ? &call->positional.items[index]
                                    : dt_value_find(job, call->keywords, dt_value_string(parameter->name));
        n_used += given != NULL;
        dt_jinja_bind(job, scope, parameter->name,
                      given ? *given : evaluate(job, scope, parameter->parts[0]));
    }
    if (n_used < call->positional.n_items + call->keywords.n_items) {
        return dt_jinja_fail(job, "the macro '%.*s' has no parameter for one of its arguments",
                             DT_SPAN_QUOTE(callee.macro->name));
    }
    return evaluate(job, scope, callee.macro->parts[1]);
}

static dt_value evaluate_call(dt_jinja_job *job, dt_jinja_scope *scope, const node *expression)
{
    const node *callee = expression->parts[0];
    bool is_method = callee->kind == DT_NODE_ATTRIBUTE;
    dt_value value = evaluate(job, scope, is_method ? callee->parts[0] : callee);
    dt_jinja_call call = evaluate_arguments(job, scope, expression, callee->name);
    if (is_method) {
        return dt_jinja_method(job, value, &call);
    }
    if (value.kind == DT_VALUE_FUNCTION) {
        call.name = value.text;
        return dt_jinja_function(job, &call);
    }
    return value.kind == DT_VALUE_MACRO ? call_macro(job, value, &call)
                                        : dt_jinja_misuse(job, dt_span_of("()"), value);
}

static dt_value evaluate_slice(dt_jinja_job *job, dt_jinja_scope *scope, const node *slice, dt_value object)
{
    dt_value bounds[3];
    for (int index = 0; index < 3; index++) {
        const node *bound = slice->parts[index + 1];
        bounds[index] = bound ? evaluate(job, scope, bound) : (dt_value){.kind = DT_VALUE_NONE};
    }
    return dt_jinja_slice(job, object, bounds);
}

static dt_value evaluate_filter(dt_jinja_job *job, dt_jinja_scope *scope, const node *filter,
                                dt_value subject)
{
    dt_jinja_call call = evaluate_arguments(job, scope, filter, filter->name);
    return filter->kind == DT_NODE_TEST ? dt_value_bool(dt_jinja_test(job, subject, &call))
                                        : dt_jinja_filter(job, subject, &call);
}

/* The expressions that begin by evaluating their first part. */
static dt_value apply(dt_jinja_job *job, dt_jinja_scope *scope, const node *expression, dt_value first)
{
    const node *second = expression->parts[1];
    switch (expression->kind) {
    case DT_NODE_ATTRIBUTE:
        return dt_jinja_index(job, first, dt_value_string(expression->name), true);
    case DT_NODE_INDEX:
        return dt_jinja_index(job, first, evaluate(job, scope, second), false);
    case DT_NODE_SLICE:
        return evaluate_slice(job, scope, expression, first);
    case DT_NODE_NOT:
        return dt_value_bool(!dt_value_truth(first));
    case DT_NODE_CONDITIONAL:
        return evaluate(job, scope, dt_value_truth(first) ? second : expression->parts[2]);
    case DT_NODE_BINARY:
        if (dt_span_among(expression->name, "and or")) {
            return dt_value_truth(first) == dt_span_is(expression->name, "or") ? first
                                                                               : evaluate(job, scope, second);
        }
        return dt_jinja_binary(job, expression->name, first, evaluate(job, scope, second));
    default:
        return evaluate_filter(job, scope, expression, first);
    }
}

static dt_value capture(dt_jinja_job *job, dt_jinja_scope *scope, const node *statements)
{
    dt_buffer text = {0};
    execute(job, dt_jinja_scope_create(job, scope), statements, &text);
    return dt_value_take(job, &text);
}

/* An absent expression is undefined. */
static dt_value evaluate(dt_jinja_job *job, dt_jinja_scope *scope, const node *expression)
{
    if (!expression || !dt_jinja_enter(job)) {
        return DT_UNDEFINED;
    }
    int outer_line = job->line;
    job->line = expression->line;
    dt_value value;
    switch (expression->kind) {
    case DT_NODE_LITERAL:
        value = expression->value;
        break;
    case DT_NODE_NAME:
        value = dt_jinja_look_up(job, scope, expression->name);
        break;
    case DT_NODE_COLLECTION:
        value = evaluate_collection(job, scope, expression);
        break;
    case DT_NODE_CALL:
        value = evaluate_call(job, scope, expression);
        break;
    case DT_NODE_CAPTURE:
        value = capture(job, scope, expression->parts[0]);
        break;
    default:
        value = apply(job, scope, expression, evaluate(job, scope, expression->parts[0]));
    }
    job->line = outer_line;
    job->depth--;
    return job->status == DT_OK ? value : DT_UNDEFINED;
}

static void assign(dt_jinja_job *job, dt_jinja_scope *scope, const node *target, dt_value value)
{
    if (target->kind == DT_NODE_NAME) {
        dt_jinja_bind(job, scope, target->name, value);
    } else if (target->kind == DT_NODE_ATTRIBUTE) {
        dt_value space = evaluate(job, scope, target->parts[0]);
        if (space.kind == DT_VALUE_NAMESPACE) {
            dt_jinja_bind(job, space.scope, target->name, value);
        } else {
            dt_jinja_misuse(job, dt_span_of("setting an attribute"), space);
        }
    } else {
        dt_value list = dt_value_iterate(job, value);
        const node *name = target->parts[0];
        if (list.n_items != count_nodes(name)) {
            dt_jinja_fail(job, "cannot unpack %zu values into %zu names", list.n_items, count_nodes(name));
        }
        for (size_t index = 0; name && index < list.n_items; name = name->next, index++) {
            dt_jinja_bind(job, scope, name->name, list.items[index]);
        }
    }
}

/* A scope for one pass of a loop, with its variables set. */
static dt_jinja_scope *open_pass(dt_jinja_job *job, dt_jinja_scope *scope, const node *loop, dt_value item)
{
    dt_jinja_scope *pass = dt_jinja_scope_create(job, scope);
    assign(job, pass, loop->parts[0], item);
    return pass;
}

static dt_value loop_items(dt_jinja_job *job, dt_jinja_scope *scope, const node *loop)
{
    dt_value list = dt_value_iterate(job, evaluate(job, scope, loop->parts[1]));
    if (!loop->parts[2]) {
        return list;
    }
    dt_value kept = dt_value_collection(job, DT_VALUE_LIST, list.n_items);
    for (size_t index = 0; index < list.n_items && job->status == DT_OK; index++) {
        if (dt_value_truth(evaluate(job, open_pass(job, scope, loop, list.items[index]), loop->parts[2]))) {
            dt_value_push(&kept, list.items[index]);
        }
    }
    return kept;
}

static void execute_for(dt_jinja_job *job, dt_jinja_scope *scope, const node *loop, dt_buffer *out)
{
    dt_value list = loop_items(job, scope, loop);
    dt_value state = dt_value_collection(job, DT_VALUE_LOOP, 1);
    dt_value_push(&state, list);

    /* Jinja runs `else` unless some pass reached the end of the body. */
    bool completed_pass = false;
    flow result = GO_ON;
    for (; (size_t)state.number < list.n_items && result != BREAK && dt_jinja_step(job, 1); state.number++) {
        dt_jinja_scope *pass = open_pass(job, scope, loop, list.items[state.number]);
        dt_jinja_bind(job, pass, dt_span_of("loop"), state);
        result = execute(job, pass, loop->parts[3], out);
        completed_pass = completed_pass || result == GO_ON;
    }
    if (!completed_pass) {
        execute(job, dt_jinja_scope_create(job, scope), loop->parts[4], out);
    }
}

static flow execute_one(dt_jinja_job *job, dt_jinja_scope *scope, const node *statement, dt_buffer *out)
{
    node *const *parts = statement->parts;
    job->line = statement->line;
    switch (statement->kind) {
    case DT_NODE_PRINT:
        dt_jinja_write(job, out, dt_value_text(job, evaluate(job, scope, parts[0])));
        return GO_ON;
    case DT_NODE_IF:
        return execute(job, scope, parts[dt_value_truth(evaluate(job, scope, parts[0])) ? 1 : 2], out);
    case DT_NODE_FOR:
        execute_for(job, scope, statement, out);
        return GO_ON;
    case DT_NODE_SET:
        assign(job, scope, parts[0], evaluate(job, scope, parts[1]));
        return GO_ON;
    case DT_NODE_MACRO:
        dt_jinja_bind(job, scope, statement->name,
                      (dt_value){.kind = DT_VALUE_MACRO, .scope = scope, .macro = statement});
        return GO_ON;
    default:
        return statement->kind == DT_NODE_BREAK ? BREAK : CONTINUE;
    }
}

static flow execute(dt_jinja_job *job, dt_jinja_scope *scope, const node *statements, dt_buffer *out)
{
    flow result = GO_ON;
    for (; statements && result == GO_ON && dt_jinja_enter(job); statements = statements->next) {
        result = execute_one(job, scope, statements, out);
        job->depth--;
    }
    return result;
}

dt_status dt_jinja_render(const dt_jinja *jinja, const json_t *variables, dt_buffer *text, dt_error *error)
{
    dt_jinja_job job = {.error = error, .line = 1};
    dt_jinja_scope scope = {0};
    dt_jinja_bind_functions(&job, &scope);
    dt_value given = dt_value_from_json(&job, variables);
    for (size_t index = 0; index < given.n_items; index++) {
        dt_jinja_bind(&job, &scope, given.items[2 * index].text, given.items[2 * index + 1]);
    }
    execute(&job, &scope, jinja->statements, text);
    dt_jinja_release(&job);
    return job.status;
}

/* Recursive descent, with Jinja's precedence. Once the job has failed no lexeme matches, which ends every
 * loop, and new nodes are the parser's spare, so no function sees NULL. */
#include "engine/base/size.h"
#include "engine/text/jinja_lexer.h"
#include "engine/text/jinja_tree.h"

#include <stdlib.h>

typedef dt_jinja_node node;

typedef struct {
    dt_jinja_job *job;
    const dt_lexeme *at;
    bool in_loop;
    node spare;
} parser;

typedef enum { OR, AND, COMPARISON, SUM, CONCATENATION, PRODUCT, UNARY } precedence;

static bool is_kind(const parser *in, dt_lexeme_kind kind)
{
    return in->job->status == DT_OK && in->at->kind == kind;
}

static bool spells(const dt_lexeme *lexeme, const char *words)
{
    return (lexeme->kind == DT_LEX_NAME || lexeme->kind == DT_LEX_SYMBOL) &&
           dt_span_among(lexeme->text, words);
}

/* `words` are keywords or symbols, separated by spaces. */
static bool sees(const parser *in, const char *words)
{
    return in->job->status == DT_OK && spells(in->at, words);
}

static dt_span advance(parser *in)
{
    dt_span text = in->at->text;
    in->job->line = in->at->line;
    in->at = in->at->next;
    return text;
}

static bool accept(parser *in, const char *words)
{
    bool found = sees(in, words);
    if (found) {
        advance(in);
    }
    return found;
}

static void unexpected(parser *in, const char *expected)
{
    dt_span found = advance(in);
    dt_jinja_fail(in->job, "'%.*s' is unsupported here; expected %s", DT_SPAN_QUOTE(found), expected);
}

static void expect(parser *in, const char *word)
{
    if (!accept(in, word)) {
        unexpected(in, word);
    }
}

static node *make(parser *in, dt_node_kind kind, node *first)
{
    node *made = dt_jinja_allocate(in->job, 1, sizeof *made);
    made = made ? made : &in->spare;
    *made = (node){.kind = kind, .line = in->job->line, .name = {"", 0}, .parts = {first}};
    return made;
}

static node *make_literal(parser *in, dt_value value)
{
    node *literal = make(in, DT_NODE_LITERAL, NULL);
    literal->value = value;
    return literal;
}

/* A node that takes the next lexeme as its name. */
static node *make_named(parser *in, dt_node_kind kind, node *first)
{
    if (kind != DT_NODE_BINARY && !is_kind(in, DT_LEX_NAME)) {
        unexpected(in, "a name");
    }
    dt_span name = advance(in);
    node *named = make(in, kind, first);
    named->name = name;
    return named;
}

static node *make_collection(parser *in, dt_value_kind kind, node *items)
{
    node *collection = make(in, DT_NODE_COLLECTION, items);
    collection->value.kind = kind;
    return collection;
}

static node *parse_expression(parser *in);
static node *parse_binary(parser *in, precedence level);

/* Items separated by commas, and the `close` after them. An item may be two linked nodes. */
static node *parse_items(parser *in, const char *close, node *(*parse_item)(parser *))
{
    node *first = NULL;
    for (node **link = &first; !sees(in, close) && in->job->status == DT_OK;) {
        node *item = *link = parse_item(in);
        link = item->next ? &item->next->next : &item->next;
        if (!accept(in, ",")) {
            break;
        }
    }
    expect(in, close);
    return first;
}

static node *parse_pair(parser *in)
{
    node *key = parse_expression(in);
    expect(in, ":");
    key->next = parse_expression(in);
    return key;
}

static node *parse_argument(parser *in)
{
    if (!is_kind(in, DT_LEX_NAME) || !spells(in->at->next, "=")) {
        return parse_expression(in);
    }
    node *keyword = make_named(in, DT_NODE_KEYWORD, NULL);
    advance(in);
    keyword->parts[0] = parse_expression(in);
    return keyword;
}

static node *parse_arguments(parser *in)
{
    return accept(in, "(") ? parse_items(in, ")", parse_argument) : NULL;
}

static node *parse_integer(parser *in)
{
    dt_span digits = advance(in);
    char *end;
    int64_t number = strtoll(digits.data, &end, 10);
    if (end != digits.data + digits.n_bytes || digits.n_bytes > 18) {
        dt_jinja_fail(in->job, "the number %.*s is unsupported; expected a decimal integer",
                      DT_SPAN_QUOTE(digits));
    }
    return make_literal(in, dt_value_int(number));
}

static node *parse_parentheses(parser *in)
{
    if (accept(in, ")")) {
        return make_collection(in, DT_VALUE_TUPLE, NULL);
    }
    node *first = parse_expression(in);
    if (accept(in, ",")) {
        first->next = parse_items(in, ")", parse_expression);
        return make_collection(in, DT_VALUE_TUPLE, first);
    }
    expect(in, ")");
    return first;
}

static node *parse_primary(parser *in)
{
    if (is_kind(in, DT_LEX_STRING)) {
        dt_buffer text = {0};
        while (is_kind(in, DT_LEX_STRING)) {
            dt_span_append(&text, advance(in));
        }
        return make_literal(in, dt_value_take(in->job, &text));
    }
    if (is_kind(in, DT_LEX_NUMBER)) {
        node *number = parse_integer(in);
        if (sees(in, ".")) {
            dt_jinja_fail(in->job, "fractions are unsupported; expected an integer");
        }
        return number;
    }
    if (sees(in, "true True false False")) {
        return make_literal(in, dt_value_bool(dt_span_among(advance(in), "true True")));
    }
    if (accept(in, "none None")) {
        return make_literal(in, (dt_value){.kind = DT_VALUE_NONE});
    }
    if (accept(in, "(")) {
        return parse_parentheses(in);
    }
    if (accept(in, "[")) {
        return make_collection(in, DT_VALUE_LIST, parse_items(in, "]", parse_expression));
    }
    if (accept(in, "{")) {
        return make_collection(in, DT_VALUE_DICT, parse_items(in, "}", parse_pair));
    }
    if (!is_kind(in, DT_LEX_NAME) || sees(in, "varargs kwargs caller self")) {
        unexpected(in, "a value");
    }
    return make_named(in, DT_NODE_NAME, NULL);
}

static node *parse_subscript(parser *in, node *object)
{
    node *subscript = make(in, DT_NODE_INDEX, object);
    subscript->parts[1] = sees(in, ":") ? NULL : parse_expression(in);
    for (int part = 2; part <= 3 && accept(in, ":"); part++) {
        subscript->kind = DT_NODE_SLICE;
        subscript->parts[part] = sees(in, ": ]") ? NULL : parse_expression(in);
    }
    expect(in, "]");
    return subscript;
}

static node *parse_postfix(parser *in, node *value)
{
    while (sees(in, ". [ (")) {
        if (sees(in, "(")) {
            value = make(in, DT_NODE_CALL, value);
            value->parts[1] = parse_arguments(in);
        } else if (dt_span_is(advance(in), "[")) {
            value = parse_subscript(in, value);
        } else if (is_kind(in, DT_LEX_NUMBER)) {
            value = make(in, DT_NODE_INDEX, value);
            value->parts[1] = parse_integer(in);
        } else {
            value = make_named(in, DT_NODE_ATTRIBUTE, value);
        }
    }
    return value;
}

static node *parse_test(parser *in, node *subject)
{
    bool negated = accept(in, "not");
    node *test = make_named(in, DT_NODE_TEST, subject);
    bool sees_bare_argument = is_kind(in, DT_LEX_SYMBOL) ? sees(in, "[ {") : !sees(in, "else or and");
    test->parts[1] = sees_bare_argument ? parse_postfix(in, parse_primary(in)) : parse_arguments(in);
    return negated ? make(in, DT_NODE_NOT, test) : test;
}

static node *parse_filters(parser *in, node *value)
{
    while (sees(in, "| is")) {
        if (dt_span_is(advance(in), "is")) {
            value = parse_test(in, value);
        } else {
            value = make_named(in, DT_NODE_FILTER, value);
            value->parts[1] = parse_arguments(in);
        }
    }
    return value;
}

static node *parse_signed(parser *in)
{
    if (!sees(in, "- +") || !dt_jinja_enter(in->job)) {
        return parse_postfix(in, parse_primary(in));
    }
    node *from_zero = make_named(in, DT_NODE_BINARY, make_literal(in, dt_value_int(0)));
    from_zero->parts[1] = parse_signed(in);
    in->job->depth--;
    return from_zero;
}

static node *parse_comparison(parser *in)
{
    if (accept(in, "not") && dt_jinja_enter(in->job)) {
        node *negation = make(in, DT_NODE_NOT, parse_comparison(in));
        in->job->depth--;
        return negation;
    }
    node *left = parse_binary(in, SUM);
    bool negated = spells(in->at->next, "in") && accept(in, "not");
    if (!sees(in, "== != < <= > >= in")) {
        return left;
    }
    node *comparison = make_named(in, DT_NODE_BINARY, left);
    comparison->parts[1] = parse_binary(in, SUM);
    return negated ? make(in, DT_NODE_NOT, comparison) : comparison;
}

static node *parse_binary(parser *in, precedence level)
{
    static const char *const operators[] = {"or", "and", "", "+ -", "~", "* / // %"};
    if (level == COMPARISON || level == UNARY) {
        return level == UNARY ? parse_filters(in, parse_signed(in)) : parse_comparison(in);
    }
    node *value = parse_binary(in, level + 1);
    while (sees(in, operators[level])) {
        value = make_named(in, DT_NODE_BINARY, value);
        value->parts[1] = parse_binary(in, level + 1);
    }
    return value;
}

static node *parse_expression(parser *in)
{
    if (!dt_jinja_enter(in->job)) {
        return make_literal(in, DT_UNDEFINED);
    }
    node *value = parse_binary(in, OR);
    while (accept(in, "if")) {
        node *choice = make(in, DT_NODE_CONDITIONAL, parse_binary(in, OR));
        choice->parts[1] = value;
        choice->parts[2] = accept(in, "else") ? parse_expression(in) : NULL;
        value = choice;
    }
    in->job->depth--;
    return value;
}

static node *parse_statements(parser *in, const char *enders);

/* The end of an opening tag, then statements up to the {% of one of `enders`. */
static node *parse_body(parser *in, const char *enders, bool in_loop)
{
    bool was_in_loop = in->in_loop;
    in->in_loop = in_loop;
    expect(in, "%}");
    node *body = parse_statements(in, enders);
    if (!accept(in, "{%")) {
        unexpected(in, strstr(enders, "end"));
    }
    in->in_loop = was_in_loop;
    return body;
}

static node *parse_if(parser *in)
{
    node *first = NULL;
    node **link = &first;
    do {
        node *branch = *link = make(in, DT_NODE_IF, parse_binary(in, OR));
        branch->parts[1] = parse_body(in, "elif else endif", in->in_loop);
        link = &branch->parts[2];
    } while (accept(in, "elif"));
    *link = accept(in, "else") ? parse_body(in, "endif", in->in_loop) : NULL;
    expect(in, "endif");
    return first;
}

/* One name, or several to unpack into. */
static node *parse_target(parser *in)
{
    bool has_parentheses = accept(in, "(");
    node *first = make_named(in, DT_NODE_NAME, NULL);
    for (node *last = first; accept(in, ","); last = last->next) {
        last->next = make_named(in, DT_NODE_NAME, NULL);
    }
    if (has_parentheses) {
        expect(in, ")");
    }
    return first->next ? make_collection(in, DT_VALUE_TUPLE, first) : first;
}

static node *parse_for(parser *in)
{
    node *loop = make(in, DT_NODE_FOR, parse_target(in));
    expect(in, "in");
    loop->parts[1] = parse_binary(in, OR);
    loop->parts[2] = accept(in, "if") ? parse_expression(in) : NULL;
    loop->parts[3] = parse_body(in, "else endfor", true);
    loop->parts[4] = accept(in, "else") ? parse_body(in, "endfor", false) : NULL;
    expect(in, "endfor");
    return loop;
}

static node *parse_capture(parser *in, const char *ender)
{
    node *capture = make(in, DT_NODE_CAPTURE, parse_body(in, ender, false));
    expect(in, ender);
    return capture;
}

static node *parse_set(parser *in)
{
    node *target = parse_target(in);
    if (target->kind == DT_NODE_NAME && accept(in, ".")) {
        target = make_named(in, DT_NODE_ATTRIBUTE, target);
    }
    node *set = make(in, DT_NODE_SET, target);
    set->parts[1] = accept(in, "=") ? parse_expression(in) : parse_capture(in, "endset");
    return set;
}

static node *parse_parameter(parser *in)
{
    node *parameter = make_named(in, DT_NODE_NAME, NULL);
    parameter->parts[0] = accept(in, "=") ? parse_expression(in) : NULL;
    return parameter;
}

static node *parse_macro(parser *in)
{
    node *macro = make_named(in, DT_NODE_MACRO, NULL);
    expect(in, "(");
    macro->parts[0] = parse_items(in, ")", parse_parameter);
    macro->parts[1] = parse_capture(in, "endmacro");
    return macro;
}

static node *parse_tag(parser *in)
{
    if (accept(in, "if")) {
        return parse_if(in);
    }
    if (accept(in, "for")) {
        return parse_for(in);
    }
    if (accept(in, "set")) {
        return parse_set(in);
    }
    if (accept(in, "macro")) {
        return parse_macro(in);
    }
    if (accept(in, "generation")) {
        return make(in, DT_NODE_PRINT, parse_capture(in, "endgeneration"));
    }
    if (!in->in_loop || !sees(in, "break continue")) {
        unexpected(in, "if, for, set, macro or generation");
    }
    return make(in, dt_span_is(advance(in), "break") ? DT_NODE_BREAK : DT_NODE_CONTINUE, NULL);
}

static node *parse_statement(parser *in)
{
    if (is_kind(in, DT_LEX_TEXT)) {
        return make(in, DT_NODE_PRINT, make_literal(in, dt_value_string(advance(in))));
    }
    bool prints = dt_span_is(advance(in), "{{");
    node *statement = prints ? make(in, DT_NODE_PRINT, parse_expression(in)) : parse_tag(in);
    expect(in, prints ? "}}" : "%}");
    return statement;
}

static node *parse_statements(parser *in, const char *enders)
{
    node *first = NULL;
    node **link = &first;
    while (!is_kind(in, DT_LEX_END) && !(sees(in, "{%") && spells(in->at->next, enders)) &&
           dt_jinja_enter(in->job)) {
        *link = parse_statement(in);
        link = &(*link)->next;
        in->job->depth--;
    }
    return first;
}

dt_status dt_jinja_parse(dt_span source, dt_jinja **jinja, dt_error *error)
{
    *jinja = NULL;
    if (source.n_bytes > DT_JINJA_MAX_SOURCE_BYTES || dt_utf8_valid_bytes(source) < source.n_bytes) {
        return DT_FAIL(error, DT_ERR_INPUT, "expected a template of at most %d bytes of UTF-8",
                       DT_JINJA_MAX_SOURCE_BYTES);
    }
    dt_jinja *parsed = DT_NEW(dt_jinja, 1);
    if (!parsed) {
        return DT_FAIL_MEMORY(error);
    }
    parsed->owner.error = error;
    parser in = {.job = &parsed->owner, .at = dt_jinja_lex(&parsed->owner, source)};
    parsed->statements = in.at ? parse_statements(&in, "") : NULL;
    parsed->owner.error = NULL;
    dt_status status = parsed->owner.status;
    if (status == DT_OK) {
        *jinja = parsed;
    } else {
        dt_jinja_destroy(parsed);
    }
    return status;
}

void dt_jinja_destroy(dt_jinja *jinja)
{
    if (jinja) {
        dt_jinja_release(&jinja->owner);
        free(jinja);
    }
}

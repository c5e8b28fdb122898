#include "engine/text/jinja_lexer.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef struct {
    dt_jinja_job *job;
    dt_span source; /* followed by a NUL */
    size_t at;
    dt_lexeme *last;
} lexer;

static dt_span rest(const lexer *in)
{
    return dt_span_cut(in->source, in->at, in->source.n_bytes);
}

static void advance(lexer *in, size_t n_bytes)
{
    for (; n_bytes > 0; n_bytes--) {
        in->job->line += in->source.data[in->at++] == '\n';
    }
}

static void skip_space(lexer *in)
{
    advance(in, rest(in).n_bytes - dt_utf8_trim_start(rest(in), dt_utf8_is_python_space).n_bytes);
}

static void emit(lexer *in, dt_lexeme_kind kind, dt_span text)
{
    dt_lexeme *lexeme = dt_jinja_allocate(in->job, 1, sizeof *lexeme);
    if (lexeme) {
        *lexeme = (dt_lexeme){kind, in->job->line, text, lexeme};
        in->last->next = lexeme;
        in->last = lexeme;
    }
}

static void emit_next(lexer *in, dt_lexeme_kind kind, size_t n_bytes)
{
    emit(in, kind, dt_span_cut(rest(in), 0, n_bytes));
    advance(in, n_bytes);
}

/* Decodes what follows a backslash, as Python does. */
static void lex_escape(lexer *in, dt_buffer *out)
{
    static const char letters[] = "ntrabfv\\'\"\n";
    const char *text = rest(in).data;
    const char *letter = *text ? strchr(letters, *text) : NULL;
    size_t n_digits = *text == 'x' ? 2 : *text == 'u' ? 4 : *text == 'U' ? 8 : 0;
    if (letter) {
        dt_buffer_append(out, &"\n\t\r\a\b\f\v\\'\""[letter - letters], *text != '\n');
        advance(in, 1);
    } else if (n_digits > 0 && strspn(text + 1, DIGITS "abcdefABCDEF") >= n_digits) {
        char digits[9] = "";
        long code = strtol(memcpy(digits, text + 1, n_digits), NULL, 16);
        if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
            dt_jinja_fail(in->job, "the escape \\%c%s is not a character", *text, digits);
            return;
        }
        dt_utf8_append(out, (int32_t)code);
        advance(in, 1 + n_digits);
    } else if ((*text & 0x80) || strchr("xuUN01234567", *text)) {
        dt_jinja_fail(in->job, "the escape \\%.*s is unsupported", (int)dt_utf8_floor(rest(in), 4), text);
    } else {
        dt_buffer_puts(out, "\\");
    }
}

static void lex_string(lexer *in)
{
    dt_buffer text = {0};
    int line = in->job->line;
    char quote = in->source.data[in->at++];
    while (in->at < in->source.n_bytes && *rest(in).data != quote) {
        char byte = *rest(in).data;
        advance(in, 1);
        if (byte == '\\') {
            lex_escape(in, &text);
        } else {
            dt_buffer_append(&text, &byte, 1);
        }
    }
    emit(in, DT_LEX_STRING, dt_value_take(in->job, &text).text);
    if (in->at == in->source.n_bytes) {
        in->job->line = line;
        dt_jinja_fail(in->job, "a string is never closed");
    } else {
        in->at++;
    }
}

/* Drops the white space that a closing delimiter with this mark swallows. */
static void trim_after(lexer *in, char mark, bool is_block)
{
    if (mark == '-') {
        skip_space(in);
    } else if (is_block && mark != '+' && *rest(in).data == '\n') {
        advance(in, 1);
    }
}

static bool lex_close(lexer *in, bool is_block)
{
    char mark = *rest(in).data;
    size_t n_mark_bytes = mark == '-' || (mark == '+' && is_block);
    if (strncmp(rest(in).data + n_mark_bytes, is_block ? "%}" : "}}", 2) != 0) {
        return false;
    }
    advance(in, n_mark_bytes);
    emit_next(in, DT_LEX_SYMBOL, 2);
    trim_after(in, mark, is_block);
    return true;
}

static void lex_tag(lexer *in, bool is_block)
{
    /* Inside brackets, }} closes two dicts and not the tag. */
    int n_open = 0;
    for (skip_space(in); in->job->status == DT_OK && (n_open > 0 || !lex_close(in, is_block));
         skip_space(in)) {
        const char *text = rest(in).data;
        size_t n_name_bytes = strspn(text, NAME_BYTES);
        if (n_name_bytes > 0) {
            emit_next(in, strchr(DIGITS, *text) ? DT_LEX_NUMBER : DT_LEX_NAME, n_name_bytes);
        } else if (*text == '"' || *text == '\'') {
            lex_string(in);
        } else if (*text && strchr("+-*/%~|.,:=!<>()[]{}", *text)) {
            n_open += (strchr("([{", *text) != NULL) - (strchr(")]}", *text) != NULL);
            emit_next(in, DT_LEX_SYMBOL, dt_span_among((dt_span){text, 2}, "== != <= >= // **") ? 2 : 1);
        } else {
            dt_jinja_fail(in->job, "a tag or bracket is not closed before '%.*s'",
                          (int)dt_utf8_floor(rest(in), 20), text);
        }
    }
}

static void skip_comment(lexer *in)
{
    dt_span text = rest(in);
    size_t end = dt_span_find(text, 0, dt_span_of("#}"));
    if (end == text.n_bytes) {
        dt_jinja_fail(in->job, "a comment is never closed");
        return;
    }
    advance(in, end + 2);
    trim_after(in, text.data[end - (end > 0)], true);
}

/* The text before a tag, less the white space that the tag swallows. */
static dt_span trim_before(const lexer *in, dt_span text, char mark, bool is_block)
{
    dt_span trimmed = dt_utf8_trim_end(text, dt_utf8_is_python_space);
    if (mark == '-') {
        return trimmed;
    }
    if (mark == '+' || !is_block) {
        return text;
    }
    const char *newline = memrchr(text.data + trimmed.n_bytes, '\n', text.n_bytes - trimmed.n_bytes);
    if (newline) {
        return dt_span_cut(text, 0, (size_t)(newline + 1 - text.data));
    }
    return trimmed.n_bytes == 0 && (in->at == 0 || in->source.data[in->at - 1] == '\n') ? trimmed : text;
}

/* Lexes text and the tag after it, if there is one. */
static void lex_run(lexer *in)
{
    dt_span text = rest(in);
    size_t open = 0;
    while (open < text.n_bytes &&
           (text.data[open] != '{' || !dt_span_among((dt_span){text.data + open, 2}, "{{ {% {#"))) {
        open++;
    }
    if (open == text.n_bytes) {
        emit_next(in, DT_LEX_TEXT, open);
        return;
    }
    char type = text.data[open + 1];
    char mark = text.data[open + 2];
    emit(in, DT_LEX_TEXT, trim_before(in, dt_span_cut(text, 0, open), mark, type != '{'));
    advance(in, open + 2 + (mark == '-' || mark == '+'));
    if (type == '#') {
        skip_comment(in);
    } else {
        emit(in, DT_LEX_SYMBOL, dt_span_cut(text, open, open + 2));
        lex_tag(in, type == '%');
    }
}

/* Jinja reads every line ending as \n and drops a final one. */
static dt_span normalize_lines(dt_jinja_job *job, dt_span source)
{
    dt_buffer text = {0};
    dt_span_replace(source, dt_span_of("\r\n"), dt_span_of("\n"), &text);
    for (size_t at = 0; at < text.n_bytes; at++) {
        if (text.data[at] == '\r') {
            text.data[at] = '\n';
        }
    }
    dt_buffer_truncate(&text, text.n_bytes - (text.n_bytes > 0 && text.data[text.n_bytes - 1] == '\n'));
    return dt_value_take(job, &text).text;
}

const dt_lexeme *dt_jinja_lex(dt_jinja_job *job, dt_span source)
{
    dt_lexeme head = {0};
    lexer in = {.job = job, .source = normalize_lines(job, source), .last = &head};
    job->line = 1;
    while (job->status == DT_OK && in.at < in.source.n_bytes) {
        lex_run(&in);
    }
    emit(&in, DT_LEX_END, dt_span_of("the end"));
    return job->status == DT_OK ? head.next : NULL;
}

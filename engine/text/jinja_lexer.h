/* jinja_lexer.h: cuts a template into lexemes, applying trim_blocks, lstrip_blocks and the - and + marks. */
#ifndef DT_JINJA_LEXER_H
#define DT_JINJA_LEXER_H

#include "engine/text/jinja_value.h"

typedef enum {
    DT_LEX_END,
    DT_LEX_TEXT,   /* between tags */
    DT_LEX_NAME,   /* keywords too */
    DT_LEX_STRING, /* with its escapes decoded */
    DT_LEX_NUMBER,
    DT_LEX_SYMBOL /* operators, and the delimiters {{ }} {% %} */
} dt_lexeme_kind;

/* The last is DT_LEX_END and is its own `next`. */
typedef struct dt_lexeme {
    dt_lexeme_kind kind;
    int line;
    dt_span text;
    const struct dt_lexeme *next;
} dt_lexeme;

/* The job owns the lexemes and their text. NULL when it fails. */
const dt_lexeme *dt_jinja_lex(dt_jinja_job *job, dt_span source);

#endif

/* jinja_tree.h: a parsed template. Statements, arguments and items are lists linked by `next`. */
#ifndef DT_JINJA_TREE_H
#define DT_JINJA_TREE_H

#include "engine/text/jinja.h"
#include "engine/text/jinja_value.h"

/* The comments give the parts in order. A part in brackets may be NULL, as may any list. */
typedef enum {
    DT_NODE_LITERAL,     /* `value` */
    DT_NODE_NAME,        /* `name`; as a macro's parameter, [default] */
    DT_NODE_COLLECTION,  /* items, with a dict's keys and values in turn; `value` has the kind */
    DT_NODE_ATTRIBUTE,   /* object, and `name` */
    DT_NODE_INDEX,       /* object, key */
    DT_NODE_SLICE,       /* object, [start], [stop], [step] */
    DT_NODE_CALL,        /* callee, arguments */
    DT_NODE_FILTER,      /* subject, arguments, and `name` */
    DT_NODE_TEST,        /* subject, arguments, and `name` */
    DT_NODE_KEYWORD,     /* an argument's value, and `name` */
    DT_NODE_NOT,         /* operand */
    DT_NODE_BINARY,      /* left, right; `name` is the operator */
    DT_NODE_CONDITIONAL, /* condition, value, [other value] */
    DT_NODE_CAPTURE,     /* the statements whose output is the value */
    DT_NODE_PRINT,       /* value */
    DT_NODE_IF,          /* condition, statements, other statements */
    DT_NODE_FOR,         /* target, items, [condition], statements, statements for no items */
    DT_NODE_SET,         /* target, value */
    DT_NODE_MACRO,       /* parameters, statements, and `name` */
    DT_NODE_BREAK,
    DT_NODE_CONTINUE
} dt_node_kind;

typedef struct dt_jinja_node {
    dt_node_kind kind;
    int line;
    dt_span name;
    dt_value value;
    struct dt_jinja_node *parts[5];
    struct dt_jinja_node *next;
} dt_jinja_node;

struct dt_jinja {
    dt_jinja_job owner;
    const dt_jinja_node *statements;
};

#endif

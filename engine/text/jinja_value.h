/* jinja_value.h: a template's values, which behave as Python's do, and the job that owns them.
 *
 * A job's first failure is kept and later ones are ignored. After it, functions still return well-formed
 * values, so a caller need only test dt_jinja_step in its loops. */
#ifndef DT_JINJA_VALUE_H
#define DT_JINJA_VALUE_H

#include "engine/text/utf8.h"

enum { DT_JINJA_MAX_TEXT_BYTES = 16 << 20 };

/* One parse or one rendering. Starts as {.error = error}. */
typedef struct {
    dt_status status;
    dt_error *error;
    int line;
    int depth;
    size_t n_steps;
    size_t n_allocated_bytes;
    struct dt_jinja_block *blocks;
} dt_jinja_job;

typedef enum {
    DT_VALUE_UNDEFINED, /* `text` is the name that was looked up, if any */
    DT_VALUE_NONE,
    DT_VALUE_BOOL,
    DT_VALUE_INT,
    DT_VALUE_STRING,
    DT_VALUE_LIST,
    DT_VALUE_TUPLE,
    DT_VALUE_VIEW,      /* what range and a dict's methods give: a list that cannot be printed */
    DT_VALUE_DICT,      /* `items` has a key and a value for each of `n_items` */
    DT_VALUE_GENERATOR, /* items[0] is the list it yields, undefined once read */
    DT_VALUE_LOOP,      /* items[0] is the list; `number` is the index */
    DT_VALUE_NAMESPACE,
    DT_VALUE_MACRO,
    DT_VALUE_FUNCTION /* `text` is its name */
} dt_value_kind;

typedef struct dt_value {
    dt_value_kind kind;
    int64_t number;
    union {
        dt_span text;
        struct {
            struct dt_value *items;
            size_t n_items;
        };
        struct {
            struct dt_jinja_scope *scope;
            const struct dt_jinja_node *macro;
        };
    };
} dt_value;

#define DT_UNDEFINED ((dt_value){.text = {"", 0}})

static inline dt_value dt_value_int(int64_t number)
{
    return (dt_value){.kind = DT_VALUE_INT, .number = number};
}

static inline dt_value dt_value_bool(bool truth)
{
    return (dt_value){.kind = DT_VALUE_BOOL, .number = truth};
}

static inline dt_value dt_value_string(dt_span text)
{
    return (dt_value){.kind = DT_VALUE_STRING, .text = text};
}

static inline bool dt_value_is_number(dt_value value)
{
    return value.kind == DT_VALUE_INT || value.kind == DT_VALUE_BOOL;
}

static inline bool dt_value_is_list(dt_value value)
{
    return value.kind >= DT_VALUE_LIST && value.kind <= DT_VALUE_VIEW;
}

/* Fails the job at its current line and returns an undefined value. */
dt_value dt_jinja_fail(dt_jinja_job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fails with "OPERATION does not apply to KIND". */
dt_value dt_jinja_misuse(dt_jinja_job *job, dt_span operation, dt_value value);

/* Charges work to the job; false once it has failed. */
bool dt_jinja_step(dt_jinja_job *job, size_t n_steps);

/* A step that goes one level deeper. When it is true, the caller decrements `depth` on leaving. */
bool dt_jinja_enter(dt_jinja_job *job);

/* Zeroed memory that lasts as long as the job; NULL when the job fails. */
void *dt_jinja_allocate(dt_jinja_job *job, size_t count, size_t item_bytes);
void dt_jinja_release(dt_jinja_job *job);

/* Appends to a buffer, within the limit on text. */
void dt_jinja_write(dt_jinja_job *job, dt_buffer *out, dt_span text);

/* Moves a buffer's text into the job, and frees the buffer. */
dt_value dt_value_take(dt_jinja_job *job, dt_buffer *buffer);

/* An empty list, tuple, view or dict with room for `capacity` entries; `items` is NULL after a failure. */
dt_value dt_value_collection(dt_jinja_job *job, dt_value_kind kind, size_t capacity);

/* Adds to a list that has the room, unless it could not be allocated. */
void dt_value_push(dt_value *list, dt_value item);

/* The value at a key, or NULL. */
dt_value *dt_value_find(dt_jinja_job *job, dt_value dict, dt_value key);

/* Sets a key of a dict that has the room. */
void dt_value_put(dt_jinja_job *job, dt_value *dict, dt_value key, dt_value item);

/* Strings are borrowed from `json`. */
dt_value dt_value_from_json(dt_jinja_job *job, const json_t *json);

bool dt_value_truth(dt_value value);
bool dt_value_equal(dt_jinja_job *job, dt_value a, dt_value b);

/* The list of what a `for` would visit. */
dt_value dt_value_iterate(dt_jinja_job *job, dt_value value);

/* Python's str(value). */
dt_span dt_value_text(dt_jinja_job *job, dt_value value);

/* Python's json.dumps with ensure_ascii off; on one line when `indent` is negative. */
dt_value dt_value_to_json(dt_jinja_job *job, dt_value value, int64_t indent);

#endif

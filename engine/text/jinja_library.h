/* jinja_library.h: what a template can do with values: operators, tests, methods, functions and filters. */
#ifndef DT_JINJA_LIBRARY_H
#define DT_JINJA_LIBRARY_H

#include "engine/text/jinja_value.h"

typedef struct dt_jinja_binding {
    dt_span name;
    dt_value value;
    struct dt_jinja_binding *next;
} dt_jinja_binding;

/* The variables of a block, or the attributes of a namespace. */
typedef struct dt_jinja_scope {
    dt_jinja_binding *bindings;
    struct dt_jinja_scope *parent;
} dt_jinja_scope;

typedef struct {
    dt_span name;
    dt_value positional; /* a list */
    dt_value keywords;   /* a dict */
} dt_jinja_call;

/* NULL when the job fails. The other two take such a scope, and do nothing with it. */
dt_jinja_scope *dt_jinja_scope_create(dt_jinja_job *job, dt_jinja_scope *parent);
void dt_jinja_bind(dt_jinja_job *job, dt_jinja_scope *scope, dt_span name, dt_value value);
dt_value dt_jinja_look_up(dt_jinja_job *job, const dt_jinja_scope *scope, dt_span name);

/* Every binary operator but `and` and `or`. */
dt_value dt_jinja_binary(dt_jinja_job *job, dt_span symbol, dt_value left, dt_value right);

/* object[key], or object.key when `is_attribute`. */
dt_value dt_jinja_index(dt_jinja_job *job, dt_value object, dt_value key, bool is_attribute);

/* `bounds` are start, stop and step, each an integer or none. */
dt_value dt_jinja_slice(dt_jinja_job *job, dt_value object, const dt_value bounds[3]);

/* Matches a call to the space-separated `parameters`, of which there are at most four, and fails on any other
 * argument. Those not given are undefined. */
void dt_jinja_arguments(dt_jinja_job *job, const dt_jinja_call *call, const char *parameters,
                        dt_value values[4]);

/* Binds the global functions. */
void dt_jinja_bind_functions(dt_jinja_job *job, dt_jinja_scope *scope);

dt_value dt_jinja_function(dt_jinja_job *job, const dt_jinja_call *call);
dt_value dt_jinja_method(dt_jinja_job *job, dt_value object, const dt_jinja_call *call);
dt_value dt_jinja_filter(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call);
bool dt_jinja_test(dt_jinja_job *job, dt_value subject, const dt_jinja_call *call);

/* The text of `items`, with `separator` between them. */
dt_value dt_jinja_join(dt_jinja_job *job, dt_value items, dt_span separator);

#endif

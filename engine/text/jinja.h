/* jinja.h: the part of Jinja that chat templates use, with the settings that transformers gives it. Steps,
 * depth, memory and output are bounded. Syntax outside the subset fails to parse; a filter, test or method
 * outside it fails when it is reached. Messages name the line. Threads may share a parsed template. */
#ifndef DT_JINJA_H
#define DT_JINJA_H

#include "engine/text/utf8.h"

enum { DT_JINJA_MAX_SOURCE_BYTES = 1 << 20 };

typedef struct dt_jinja dt_jinja;

dt_status dt_jinja_parse(dt_span source, dt_jinja **jinja, dt_error *error);
void dt_jinja_destroy(dt_jinja *jinja);

/* Appends the output. `variables` is an object. */
dt_status dt_jinja_render(const dt_jinja *jinja, const json_t *variables, dt_buffer *text, dt_error *error);

#endif

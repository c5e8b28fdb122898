/* terminal.h: results on standard output; progress and notes on standard error. */
#ifndef DT_TERMINAL_H
#define DT_TERMINAL_H

#include "engine/base/buffer.h"
#include "engine/base/progress.h"

#include <jansson.h>

/* A bar on a terminal, and elsewhere a line now and then. Quick work shows nothing. */
typedef struct {
    dt_progress progress;
    char detail[64]; /* shown after the stage */
    double shown_ms;
} dt_bar;

/* The bar must stay where it is. */
void dt_bar_start(dt_bar *bar);

/* One line, in place of any bar. Control characters become spaces. */
void dt_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These take over their argument. A NULL value is a failed allocation. */
dt_status dt_print_text(dt_buffer *text, dt_error *error);
dt_status dt_print_json(json_t *value, dt_error *error);

#endif

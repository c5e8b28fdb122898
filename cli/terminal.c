#include "cli/terminal.h"

#include "engine/base/clock.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 24, REDRAW_MS = 100, LINE_MS = 10000 };

static void clear_bar(void)
{
    if (isatty(STDERR_FILENO)) {
        fputs("\r\033[K", stderr);
    }
}

static void draw(void *context, const char *stage, double fraction)
{
    dt_bar *bar = context;
    const bool terminal = isatty(STDERR_FILENO);
    const double now_ms = dt_clock_ms();
    if (now_ms - bar->shown_ms < (terminal ? REDRAW_MS : LINE_MS)) {
        return;
    }
    bar->shown_ms = now_ms;
    const int n_filled = fraction < 1 ? (int)(fraction * BAR_WIDTH) : BAR_WIDTH;
    dt_error line;
    dt_error_set(&line, "[%-*.*s] %3.0f%% %s %s", BAR_WIDTH, n_filled, "########################",
                 100 * fraction, stage, bar->detail);
    fprintf(stderr, terminal ? "\r\033[K%.79s" : "%s\n", line.message);
}

void dt_bar_start(dt_bar *bar)
{
    *bar = (dt_bar){.progress = {draw, bar}, .shown_ms = dt_clock_ms()};
}

void dt_note(const char *format, ...)
{
    dt_error line;
    va_list arguments;
    va_start(arguments, format);
    dt_error_set_list(&line, format, arguments);
    va_end(arguments);
    clear_bar();
    fprintf(stderr, "draftune: %s\n", line.message);
}

dt_status dt_print_text(dt_buffer *text, dt_error *error)
{
    dt_status status = dt_buffer_status(text, error);
    clear_bar();
    if (status == DT_OK &&
        (fwrite(dt_buffer_text(text), 1, text->n_bytes, stdout) != text->n_bytes || fflush(stdout) != 0)) {
        status = DT_FAIL(error, DT_ERR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    }
    dt_buffer_free(text);
    return status;
}

dt_status dt_print_json(json_t *value, dt_error *error)
{
    char *dumped = value ? json_dumps(value, JSON_REAL_PRECISION(7)) : NULL;
    dt_buffer text = {.failed = !dumped};
    dt_buffer_printf(&text, "%s\n", dumped ? dumped : "");
    free(dumped);
    json_decref(value);
    return dt_print_text(&text, error);
}

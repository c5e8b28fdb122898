#include "engine/base/error.h"

#include <stdio.h>

void dt_error_set_list(dt_error *error, const char *format, va_list arguments)
{
    vsnprintf(error->message, sizeof error->message, format, arguments);
    for (char *at = error->message; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f) {
            *at = ' ';
        }
    }
}

void dt_error_set(dt_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    dt_error_set_list(error, format, arguments);
    va_end(arguments);
}

void dt_error_prefix(dt_error *error, const char *format, ...)
{
    dt_error cause = *error;
    char prefix[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    dt_error_set(error, "%s: %s", prefix, cause.message);
}

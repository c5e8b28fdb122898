#include "engine/formats/fields.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUOTED_BYTES = 100 };

void dt_fields_refuse(dt_fields *fields, const char *key, const json_t *value, const char *expected, ...)
{
    if (fields->status != DT_OK) {
        return;
    }
    char wanted[256];
    va_list arguments;
    va_start(arguments, expected);
    vsnprintf(wanted, sizeof wanted, expected, arguments);
    va_end(arguments);

    char *found = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    fields->status =
        DT_FAIL(fields->error, DT_ERR_INPUT, "%.200s is %.*s%s; expected %s", key, QUOTED_BYTES,
                found ? found : "missing", found && strlen(found) > QUOTED_BYTES ? "..." : "", wanted);
    free(found);
}

json_t *dt_fields_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *dt_fields_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : "";
}

int32_t dt_fields_integer(dt_fields *fields, const json_t *object, const char *key, int32_t fallback,
                          int32_t min, int32_t max)
{
    const json_t *value = dt_fields_get(object, key);
    if (json_is_integer(value) && json_integer_value(value) >= min && json_integer_value(value) <= max) {
        return (int32_t)json_integer_value(value);
    }
    if (value) {
        dt_fields_refuse(fields, key, value, "an integer from %d to %d", min, max);
    }
    return fallback;
}

double dt_fields_number(dt_fields *fields, const json_t *object, const char *key, double fallback, double min,
                        double max)
{
    const json_t *value = dt_fields_get(object, key);
    if (json_is_number(value) && json_number_value(value) >= min && json_number_value(value) <= max) {
        return json_number_value(value);
    }
    if (value) {
        dt_fields_refuse(fields, key, value, "a number from %g to %g", min, max);
    }
    return fallback;
}

bool dt_fields_flag(dt_fields *fields, const json_t *object, const char *key, bool fallback)
{
    const json_t *value = dt_fields_get(object, key);
    if (json_is_boolean(value)) {
        return json_is_true(value);
    }
    if (value) {
        dt_fields_refuse(fields, key, value, "true or false");
    }
    return fallback;
}

/* fields.h: typed values from JSON objects, with one form of message for every wrong one. */
#ifndef DT_FIELDS_H
#define DT_FIELDS_H

#include "engine/base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The first failure is kept and later ones are ignored. A failed read yields its fallback, so a run of reads
 * needs one check, at the end. A key that is absent or null yields its fallback too; `object` may be NULL. */
typedef struct {
    dt_status status;
    dt_error *error;
} dt_fields;

/* Records "KEY is VALUE; expected ...". `value` is NULL for a key that is missing. */
void dt_fields_refuse(dt_fields *fields, const char *key, const json_t *value, const char *expected, ...)
    __attribute__((format(printf, 4, 5)));

/* NULL when the key is absent or null. */
json_t *dt_fields_get(const json_t *object, const char *key);

/* The text of a JSON string that holds no NUL; otherwise "". */
const char *dt_fields_text(const json_t *value);

int32_t dt_fields_integer(dt_fields *fields, const json_t *object, const char *key, int32_t fallback,
                          int32_t min, int32_t max);
double dt_fields_number(dt_fields *fields, const json_t *object, const char *key, double fallback, double min,
                        double max);
bool dt_fields_flag(dt_fields *fields, const json_t *object, const char *key, bool fallback);

#endif

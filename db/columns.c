#include "db/columns.h"

#include "engine/base/size.h"

#include <float.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Both kinds of list have items of this size. */
enum { ITEM_BYTES = 4 };

/* 0.7F becomes 0.7 rather than 0.699999988. Keys are compared in this form, so it must never change. */
static double shortest_decimal(float value)
{
    for (int n_digits = 1; n_digits <= FLT_DECIMAL_DIG; n_digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", n_digits, (double)value);
        double decimal = strtod(text, NULL);
        if ((float)decimal == value) {
            return decimal;
        }
    }
    return value;
}

static dt_status check_range(const dt_column *column, double value, dt_error *error)
{
    if (column->kind == DT_COLUMN_BITS || (value >= column->min && value <= column->max)) {
        return DT_OK;
    }
    return DT_FAIL(error, DT_ERR_INPUT, "%s is %.10g, expected %.10g to %.10g", column->name, value,
                   column->min, column->max);
}

static dt_status fail_list(const dt_column *column, dt_error *error)
{
    return DT_FAIL(error, DT_ERR_INPUT, "%s is not a rising list of 1 to %zu numbers", column->name,
                   column->n_bytes / ITEM_BYTES);
}

static double list_value(const dt_column *column, const void *field, int32_t at)
{
    return column->kind == DT_COLUMN_INT32_LIST ? ((const int32_t *)field)[at]
                                                : shortest_decimal(((const float *)field)[at]);
}

static dt_status check_list(const dt_column *column, const void *field, int32_t count, dt_error *error)
{
    if (count < 1 || (size_t)count > column->n_bytes / ITEM_BYTES) {
        return fail_list(column, error);
    }
    for (int32_t at = 0; at < count; at++) {
        DT_TRY(check_range(column, list_value(column, field, at), error));
        if (at > 0 && list_value(column, field, at) <= list_value(column, field, at - 1)) {
            return fail_list(column, error);
        }
    }
    return DT_OK;
}

static int bind_list(const dt_column *column, const void *field, int32_t count, sqlite3_stmt *statement,
                     int index)
{
    sqlite3_str *text = sqlite3_str_new(NULL);
    for (int32_t at = 0; at < count; at++) {
        sqlite3_str_appendf(text, "%c%.9g", at ? ',' : '[', list_value(column, field, at));
    }
    sqlite3_str_appendall(text, "]");
    char *json = sqlite3_str_finish(text);
    return json ? sqlite3_bind_text(statement, index, json, -1, sqlite3_free) : SQLITE_NOMEM;
}

static dt_status read_list(const dt_column *column, const char *text, void *field, int32_t *count,
                           dt_error *error)
{
    dt_status status = DT_OK;
    json_t *list = json_loads(text, 0, NULL);
    const size_t n_items = json_array_size(list);
    *count = 0;
    for (size_t at = 0; at < n_items; at++) {
        const json_t *item = json_array_get(list, at);
        const bool whole = column->kind == DT_COLUMN_INT32_LIST;
        if (at >= column->n_bytes / ITEM_BYTES || !(whole ? json_is_integer(item) : json_is_number(item))) {
            DT_CHECK(fail_list(column, error));
        }
        DT_CHECK(check_range(column, json_number_value(item), error));
        if (whole) {
            ((int32_t *)field)[at] = (int32_t)json_integer_value(item);
        } else {
            ((float *)field)[at] = (float)json_number_value(item);
        }
    }
    DT_CHECK(check_list(column, field, (int32_t)n_items, error));
    *count = (int32_t)n_items;
cleanup:
    json_decref(list);
    return status;
}

static int storage_type(dt_column_kind kind)
{
    switch (kind) {
    case DT_COLUMN_BOOL:
    case DT_COLUMN_INT32:
    case DT_COLUMN_INT64:
    case DT_COLUMN_BITS:
        return SQLITE_INTEGER;
    case DT_COLUMN_FLOAT:
    case DT_COLUMN_DOUBLE:
        return SQLITE_FLOAT;
    case DT_COLUMN_BLOB:
        return SQLITE_BLOB;
    default:
        return SQLITE_TEXT;
    }
}

static dt_status bind_column(const dt_column *column, const char *item, sqlite3_stmt *statement, int index,
                             dt_error *error)
{
    const void *field = item + column->offset;
    const int type = storage_type(column->kind);
    int code;
    if (type == SQLITE_INTEGER) {
        int64_t value = column->kind == DT_COLUMN_BOOL    ? *(const bool *)field
                        : column->kind == DT_COLUMN_INT32 ? *(const int32_t *)field
                                                          : *(const int64_t *)field;
        DT_TRY(check_range(column, (double)value, error));
        code = sqlite3_bind_int64(statement, index, value);
    } else if (type == SQLITE_FLOAT) {
        double value = column->kind == DT_COLUMN_FLOAT ? shortest_decimal(*(const float *)field)
                                                       : *(const double *)field;
        DT_TRY(check_range(column, value, error));
        code = sqlite3_bind_double(statement, index, value);
    } else if (type == SQLITE_BLOB) {
        const dt_blob *blob = field;
        code = sqlite3_bind_blob64(statement, index, blob->n_bytes ? blob->bytes : "", blob->n_bytes,
                                   SQLITE_STATIC);
    } else if (column->kind == DT_COLUMN_TEXT) {
        code = sqlite3_bind_text(statement, index, field, (int)strnlen(field, column->n_bytes - 1),
                                 SQLITE_STATIC);
    } else {
        const int32_t count = *(const int32_t *)(item + column->count_offset);
        DT_TRY(check_list(column, field, count, error));
        code = bind_list(column, field, count, statement, index);
    }
    return code == SQLITE_OK ? DT_OK
                             : DT_FAIL(error, DT_ERR_MEMORY, "%s: %s", column->name, sqlite3_errstr(code));
}

static dt_status read_number(const dt_column *column, sqlite3_stmt *statement, int index, void *field,
                             dt_error *error)
{
    const double real = sqlite3_column_double(statement, index);
    DT_TRY(check_range(column, real, error));
    switch (column->kind) {
    case DT_COLUMN_BOOL:
        *(bool *)field = real != 0;
        break;
    case DT_COLUMN_INT32:
        *(int32_t *)field = (int32_t)real;
        break;
    case DT_COLUMN_FLOAT:
        *(float *)field = (float)real;
        break;
    case DT_COLUMN_DOUBLE:
        *(double *)field = real;
        break;
    default:
        *(int64_t *)field = sqlite3_column_int64(statement, index);
    }
    return DT_OK;
}

static dt_status read_blob(sqlite3_stmt *statement, int index, dt_blob *blob, dt_error *error)
{
    const void *bytes = sqlite3_column_blob(statement, index);
    const int n_bytes = sqlite3_column_bytes(statement, index);
    *blob = (dt_blob){DT_NEW(char, n_bytes), (size_t)n_bytes};
    if (!blob->bytes || (n_bytes > 0 && !bytes)) {
        return DT_FAIL_MEMORY(error);
    }
    if (n_bytes > 0) {
        memcpy(blob->bytes, bytes, blob->n_bytes);
    }
    return DT_OK;
}

static dt_status read_column(const dt_column *column, sqlite3_stmt *statement, int index, char *item,
                             dt_error *error)
{
    void *field = item + column->offset;
    const int type = storage_type(column->kind);
    if (sqlite3_column_type(statement, index) != type) {
        return DT_FAIL(error, DT_ERR_INPUT, "%s holds a value of the wrong type", column->name);
    }
    if (type != SQLITE_TEXT) {
        return type == SQLITE_BLOB ? read_blob(statement, index, field, error)
                                   : read_number(column, statement, index, field, error);
    }
    const char *text = (const char *)sqlite3_column_text(statement, index);
    const size_t n_bytes = (size_t)sqlite3_column_bytes(statement, index);
    if (!text) {
        return DT_FAIL_MEMORY(error);
    }
    if (column->kind != DT_COLUMN_TEXT) {
        return read_list(column, text, field, (int32_t *)(item + column->count_offset), error);
    }
    if (n_bytes >= column->n_bytes || strlen(text) != n_bytes) {
        return DT_FAIL(error, DT_ERR_INPUT, "%s has %zu bytes, expected at most %zu and no NUL", column->name,
                       n_bytes, column->n_bytes - 1);
    }
    memcpy(field, text, n_bytes + 1);
    return DT_OK;
}

dt_status dt_record_bind(const dt_record *record, const void *item, sqlite3_stmt *statement, int first,
                         dt_error *error)
{
    for (int at = 0; record->columns[at].name; at++) {
        DT_TRY(bind_column(&record->columns[at], item, statement, first + at, error));
    }
    return record->check ? record->check(item, error) : DT_OK;
}

dt_status dt_record_read(const dt_record *record, sqlite3_stmt *statement, void *item, dt_error *error)
{
    for (int at = 0; record->columns[at].name; at++) {
        DT_TRY(read_column(&record->columns[at], statement, at, item, error));
    }
    return record->check ? record->check(item, error) : DT_OK;
}

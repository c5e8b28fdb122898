/* columns.h: maps the fields of a struct to the columns of a table. One description drives binding, reading
 * and the checks on both, so a row that was stored can be loaded. */
#ifndef DT_COLUMNS_H
#define DT_COLUMNS_H

#include "engine/base/error.h"

#include <sqlite3.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    DT_COLUMN_BOOL,
    DT_COLUMN_INT32, /* enums too */
    DT_COLUMN_INT64,
    DT_COLUMN_BITS,  /* any 64 bits, as a signed integer */
    DT_COLUMN_FLOAT, /* as the shortest decimal that gives the same float */
    DT_COLUMN_DOUBLE,
    DT_COLUMN_TEXT, /* an array of char */
    DT_COLUMN_BLOB, /* a dt_blob */
    DT_COLUMN_INT32_LIST,
    DT_COLUMN_FLOAT_LIST /* lists rise, are never empty, and are stored as JSON */
} dt_column_kind;

/* Reading one allocates its bytes. Release them with free, after a failure too. */
typedef struct {
    void *bytes;
    size_t n_bytes;
} dt_blob;

typedef struct {
    const char *name;
    dt_column_kind kind;
    size_t offset, n_bytes;
    double min, max;     /* of a number, or of each in a list */
    size_t count_offset; /* of a list's int32_t length */
} dt_column;

typedef struct {
    const char *table;
    size_t item_bytes;
    const dt_column *columns;                              /* the last has no name */
    dt_status (*check)(const void *item, dt_error *error); /* what ranges cannot say; may be NULL */
} dt_record;

/* Each of these describes a field of DT_ROW, which the user defines as the struct's type. */
#define DT_FIELD(name, kind, field, min, max, count_offset)                                      \
    {                                                                                            \
        name, DT_COLUMN_##kind, offsetof(DT_ROW, field), sizeof(((DT_ROW *)0)->field), min, max, \
            count_offset                                                                         \
    }
#define DT_NUMBER(name, kind, field, min, max) DT_FIELD(name, kind, field, min, max, 0)
#define DT_VALUE(name, kind, field) DT_FIELD(name, kind, field, 0, 1, 0)
#define DT_LIST(name, kind, field, count, min, max) \
    DT_FIELD(name, kind, field, min, max, offsetof(DT_ROW, count))

/* Binds the item's fields to the parameters from `first` on. The item must outlive the statement's use.
 * DT_ERR_INPUT when it breaks a check. */
dt_status dt_record_bind(const dt_record *record, const void *item, sqlite3_stmt *statement, int first,
                         dt_error *error);

/* Fills the item's fields from the statement's row, and leaves its other bytes. Fails in the same way. */
dt_status dt_record_read(const dt_record *record, sqlite3_stmt *statement, void *item, dt_error *error);

#endif

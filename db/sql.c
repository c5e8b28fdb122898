#include "db/sql.h"

#include "engine/base/size.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void dt_sql_fail(dt_db *db, dt_status status, const char *format, ...)
{
    if (db->status != DT_OK) {
        return;
    }
    char cause[sizeof db->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    /* A long path must leave room for the cause and the fix. */
    db->status = DT_FAIL(&db->error, status, "%.300s: %s", db->path.text, cause);
}

void dt_sql_fail_damaged(dt_db *db, const char *table, const char *fault)
{
    if (db->run) {
        dt_sql_fail(db, DT_ERR_INPUT, "run %" PRId64 " has a damaged row in %s: %s; delete that run", db->run,
                    table, fault);
    } else {
        dt_sql_fail(db, DT_ERR_INPUT, "damaged row in %s: %s; choose another file with --db", table, fault);
    }
}

void dt_sql_fail_memory(dt_db *db)
{
    dt_sql_fail(db, DT_ERR_MEMORY, "out of memory; free some and retry");
}

void dt_sql_check(dt_db *db, int code)
{
    const int system_error = sqlite3_system_errno(db->handle);
    const char *system_cause = system_error ? strerror(system_error) : sqlite3_errstr(code);
    switch (code & 0xff) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        break;
    case SQLITE_NOMEM:
        dt_sql_fail_memory(db);
        break;
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
        dt_sql_fail(db, DT_ERR_SYSTEM, "another process has kept it locked for %d s; retry when that ends",
                    DT_SQL_WAIT_SECONDS);
        break;
    case SQLITE_FULL:
    case SQLITE_IOERR:
        dt_sql_fail(db, DT_ERR_SYSTEM, "%s; free some disk space and retry, or choose another file with --db",
                    code == SQLITE_FULL ? "the disk is full" : sqlite3_errstr(code));
        break;
    case SQLITE_READONLY:
    case SQLITE_PERM:
        dt_sql_fail(db, DT_ERR_SYSTEM, "%s; allow writing to it and its folder, or name a copy with --db",
                    code == SQLITE_READONLY_ROLLBACK
                        ? "an interrupted write has to be undone from its journal"
                        : "it is read-only");
        break;
    case SQLITE_CANTOPEN:
        dt_sql_fail(db, DT_ERR_SYSTEM, "cannot open it or its journal: %s; choose another file with --db",
                    system_cause);
        break;
    default:
        dt_sql_fail(db, DT_ERR_INPUT, "damaged (%s); restore a copy, or choose another file with --db",
                    sqlite3_errmsg(db->handle));
    }
}

static void expand(const dt_sql_query *query, dt_buffer *sql)
{
    for (const char *letter = query->sql; *letter; letter++) {
        if (*letter != '@' && *letter != '#') {
            dt_buffer_append(sql, letter, 1);
            continue;
        }
        for (int at = 0; query->record->columns[at].name; at++) {
            dt_buffer_puts(sql, at ? ", " : "");
            if (*letter == '@') {
                dt_buffer_puts(sql, query->record->columns[at].name);
            } else {
                dt_buffer_printf(sql, "?%d", DT_SQL_KEYS + 1 + at);
            }
        }
    }
}

/* NULL, or a statement to finalise. */
static sqlite3_stmt *prepare(dt_db *db, const dt_sql_query *query)
{
    sqlite3_stmt *statement = NULL;
    dt_buffer sql = {0};
    expand(query, &sql);
    if (sql.failed) {
        dt_sql_fail_memory(db);
    }
    if (db->status == DT_OK) {
        dt_sql_check(db, sqlite3_prepare_v2(db->handle, sql.data, -1, &statement, NULL));
    }
    dt_buffer_free(&sql);
    if (!statement) {
        return NULL;
    }
    for (int at = 0; at < DT_MIN(sqlite3_bind_parameter_count(statement), DT_SQL_KEYS); at++) {
        dt_sql_check(db, sqlite3_bind_int64(statement, at + 1, query->keys[at]));
    }
    dt_error fault;
    dt_status status =
        query->item ? dt_record_bind(query->record, query->item, statement, DT_SQL_KEYS + 1, &fault) : DT_OK;
    if (status != DT_OK) {
        dt_sql_fail(db, status, "cannot store a row in %s: %s", query->record->table, fault.message);
    }
    return statement;
}

static bool next_row(dt_db *db, sqlite3_stmt *statement)
{
    if (db->status != DT_OK) {
        return false;
    }
    int code = sqlite3_step(statement);
    dt_sql_check(db, code);
    return code == SQLITE_ROW;
}

static void read_row(dt_db *db, const dt_record *record, sqlite3_stmt *statement, void *item)
{
    dt_error fault;
    dt_status status = dt_record_read(record, statement, item, &fault);
    if (status == DT_ERR_MEMORY) {
        dt_sql_fail_memory(db);
    } else if (status != DT_OK) {
        dt_sql_fail_damaged(db, record->table, fault.message);
    }
}

int64_t dt_sql_run(dt_db *db, const dt_sql_query *query)
{
    int64_t value = 0;
    sqlite3_stmt *statement = prepare(db, query);
    while (next_row(db, statement)) {
        value = sqlite3_column_int64(statement, 0);
    }
    sqlite3_finalize(statement);
    return db->status == DT_OK ? value : 0;
}

void dt_sql_read(dt_db *db, const dt_sql_query *query, void *item)
{
    sqlite3_stmt *statement = prepare(db, query);
    if (next_row(db, statement)) {
        read_row(db, query->record, statement, item);
    } else {
        dt_sql_fail_damaged(db, query->record->table, "it is missing");
    }
    sqlite3_finalize(statement);
}

void *dt_sql_read_all(dt_db *db, const dt_sql_query *query, int32_t *n_items)
{
    const size_t item_bytes = query->record->item_bytes;
    char *items = NULL;
    size_t count = 0;
    size_t capacity = 0;
    sqlite3_stmt *statement = prepare(db, query);
    while (next_row(db, statement)) {
        if (count < INT32_MAX && dt_array_reserve(&items, &capacity, count + 1, item_bytes) && items) {
            read_row(db, query->record, statement, memset(items + count++ * item_bytes, 0, item_bytes));
        } else {
            dt_sql_fail_memory(db);
        }
    }
    sqlite3_finalize(statement);
    if (db->status != DT_OK) {
        free(items);
        items = NULL;
        count = 0;
    }
    *n_items = (int32_t)count;
    return items;
}

int64_t *dt_sql_read_ids(dt_db *db, const dt_sql_query *query, int32_t *n_ids)
{
    static const dt_column columns[] = {{"id", DT_COLUMN_INT64, 0, sizeof(int64_t), 1, 0x1p63, 0}, {0}};
    static const dt_record record = {"a list of rows", sizeof(int64_t), columns, NULL};
    dt_sql_query ids = *query;
    ids.record = &record;
    return dt_sql_read_all(db, &ids, n_ids);
}

void dt_sql_begin(dt_db *db, bool write)
{
    dt_sql_run(db, DT_QUERY(write ? "BEGIN IMMEDIATE" : "BEGIN"));
    if (db->version && dt_sql_run(db, DT_QUERY("PRAGMA user_version")) != db->version) {
        dt_sql_fail(db, DT_ERR_INPUT,
                    "another release changed its schema while it was open; upgrade draftune");
    }
}

dt_status dt_sql_end(dt_db *db, dt_error *error)
{
    dt_sql_run(db, DT_QUERY("COMMIT"));
    const dt_status status = db->status;
    if (status != DT_OK) {
        /* If this fails too, the journal stays and the next reader undoes the write. */
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
        *error = db->error;
    }
    db->status = DT_OK;
    db->run = 0;
    return status;
}

/* sql.h: transactions and queries.
 *
 * Invariants:
 * 1. Queries run between dt_sql_begin and dt_sql_end, and no statement outlives its call.
 * 2. The first failure lasts until dt_sql_end, which rolls back and returns it. Queries after it do nothing
 *    and find nothing, so callers need not check each one. */
#ifndef DT_SQL_H
#define DT_SQL_H

#include "db/columns.h"
#include "db/db.h"

enum { DT_SQL_KEYS = 4, DT_SQL_WAIT_SECONDS = 60 };

struct dt_db {
    sqlite3 *handle;
    dt_path path;
    int64_t version; /* the schema that each transaction must find; 0 while the file is being opened */
    int64_t run;     /* the one that the transaction is working on, for messages; 0 for none */
    dt_status status;
    dt_error error;
};

/* In `sql`, @ stands for the record's columns, # for the item's values of them, and ?1 to ?4 for the keys. */
typedef struct {
    const char *sql;
    int64_t keys[DT_SQL_KEYS];
    const dt_record *record;
    const void *item;
} dt_sql_query;

#define DT_QUERY(...) (&(const dt_sql_query){.sql = __VA_ARGS__})

/* A writer takes its lock here, so that it never has to give way to another halfway. */
void dt_sql_begin(dt_db *db, bool write);
dt_status dt_sql_end(dt_db *db, dt_error *error);

/* Fails the transaction. The message follows the file's path. */
void dt_sql_fail(dt_db *db, dt_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
void dt_sql_fail_damaged(dt_db *db, const char *table, const char *fault);
void dt_sql_fail_memory(dt_db *db);

/* Fails the transaction if an SQLite call did. */
void dt_sql_check(dt_db *db, int code);

/* Returns the first value of the last row, or 0 when there is none. */
int64_t dt_sql_run(dt_db *db, const dt_sql_query *query);

/* Reads the one row that must exist. */
void dt_sql_read(dt_db *db, const dt_sql_query *query, void *item);

/* Reads every row into an array, to be released with free. NULL when there are none, or after a failure. */
void *dt_sql_read_all(dt_db *db, const dt_sql_query *query, int32_t *n_items);

/* The same for a query of row ids. */
int64_t *dt_sql_read_ids(dt_db *db, const dt_sql_query *query, int32_t *n_ids);

#endif

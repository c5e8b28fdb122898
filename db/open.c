/* The file keeps SQLite's rollback journal. Unlike a write-ahead log, that lets a reader work in a read-only
 * folder, and leaves one file at rest. */
#include "db/schema.h"
#include "db/sql.h"
#include "engine/base/size.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

dt_status dt_db_default_path(dt_path *path, dt_error *error)
{
    const char *data = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    /* The XDG specification says to ignore a relative path. */
    if (data && data[0] == '/') {
        return dt_path_format(path, error, "%s/draftune/draftune.db", data);
    }
    if (home && home[0]) {
        return dt_path_format(path, error, "%s/.local/share/draftune/draftune.db", home);
    }
    return DT_FAIL(error, DT_ERR_USAGE, "neither XDG_DATA_HOME nor HOME is set; name a database with --db");
}

/* Reads the bytes directly: a query would first replay the journal of another program's file. It uses
 * SQLite's descriptor, since closing a second one would drop this process's locks. */
static void check_header(dt_db *db)
{
    struct {
        char magic[68];
        uint32_t application;
    } header = {{0}, 0};
    sqlite3_file *file = NULL;
    dt_sql_check(db, sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_FILE_POINTER, &file));
    if (db->status != DT_OK) {
        return;
    }
    int code = file->pMethods->xRead(file, &header, sizeof header, 0);
    dt_sql_check(db, code == SQLITE_IOERR_SHORT_READ ? SQLITE_OK : code);
    if (strcmp(header.magic, "SQLite format 3") != 0) {
        dt_sql_fail(db, DT_ERR_INPUT, "not a database; choose another file with --db");
    } else if (ntohl(header.application) != DT_SCHEMA_APPLICATION) {
        dt_sql_fail(db, DT_ERR_INPUT, "another program's SQLite database; choose another file with --db");
    }
}

/* The file may be a stranger's, so none of the views and triggers in it may run. */
static void configure(dt_db *db)
{
    static const int settings[][2] = {
        {SQLITE_DBCONFIG_ENABLE_FKEY, 1}, {SQLITE_DBCONFIG_DEFENSIVE, 1},
        {SQLITE_DBCONFIG_DQS_DML, 0},     {SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0},
        {SQLITE_DBCONFIG_ENABLE_VIEW, 0}, {SQLITE_DBCONFIG_ENABLE_TRIGGER, 0},
    };
    for (size_t at = 0; at < DT_COUNT(settings); at++) {
        dt_sql_check(db, sqlite3_db_config(db->handle, settings[at][0], settings[at][1], (int *)NULL));
    }
    dt_sql_check(db, sqlite3_drop_modules(db->handle, NULL));
    sqlite3_extended_result_codes(db->handle, 1);
    sqlite3_busy_timeout(db->handle, DT_SQL_WAIT_SECONDS * 1000);
}

static dt_status open_file(dt_db *db, const char *path, bool create, dt_error *error)
{
    /* Without the dot, SQLite gives names such as :memory: and file:x meanings of its own. */
    dt_path literal;
    DT_TRY(dt_path_format(&literal, error, "%s%s", path[0] == '/' ? "" : "./", path));
    DT_TRY(dt_path_format(&db->path, error, "%s", path));

    struct stat info;
    const bool exists = stat(literal.text, &info) == 0;
    if (exists && !S_ISREG(info.st_mode)) {
        dt_sql_fail(db, DT_ERR_INPUT, "not a regular file; name a database file with --db");
    } else if (!exists && !create && errno == ENOENT) {
        dt_sql_fail(db, DT_ERR_MISSING, "no such database; run draftune calibrate first, or check the path");
    } else {
        DT_TRY(create ? dt_file_make_parents(path, error) : DT_OK);
        int flags = SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0);
        int code = sqlite3_open_v2(literal.text, &db->handle, flags, NULL);
        dt_sql_check(db, code);
    }
    if (db->status == DT_OK) {
        configure(db);
        if (exists && info.st_size > 0) {
            check_header(db);
        }
    }
    if (db->status != DT_OK) {
        *error = db->error;
        return db->status;
    }
    return dt_schema_upgrade(db, create, error);
}

dt_status dt_db_open(const char *path, bool create, dt_db **db, dt_error *error)
{
    *db = DT_NEW(dt_db, 1);
    dt_status status = *db ? open_file(*db, path, create, error) : DT_FAIL_MEMORY(error);
    if (status != DT_OK) {
        dt_db_close(*db);
        *db = NULL;
    }
    return status;
}

void dt_db_close(dt_db *db)
{
    if (db) {
        sqlite3_close(db->handle);
        free(db);
    }
}

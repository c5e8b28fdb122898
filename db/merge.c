/* Copies runs between databases. They pass through the same loaders as any other, so nothing unchecked is
 * stored. Ids are local to a file; a run or a trace is known everywhere by its random uid. */
#include "db/store.h"

#include <stdlib.h>

static int64_t uid_of_run(dt_db *db, int64_t id)
{
    return dt_sql_run(db, DT_QUERY("SELECT uid FROM runs WHERE id = ?1", {id}));
}

/* The id in `db` of the other database's run, or 0. */
static int64_t find_copy(dt_db *db, dt_db *other, int64_t id)
{
    return dt_sql_run(db, DT_QUERY("SELECT id FROM runs WHERE uid = ?1", {uid_of_run(other, id)}));
}

/* The trace keeps the setup that recorded it, which for a borrowed one is not the run's. */
static void copy_trace(dt_db *db, dt_db *other, int64_t run, const dt_trace *trace)
{
    const int64_t uid = dt_sql_run(other, DT_QUERY("SELECT uid FROM traces WHERE id = ?1", {trace->id}));
    const int64_t fingerprint =
        dt_sql_run(other, DT_QUERY("SELECT setup FROM traces WHERE id = ?1", {trace->id}));
    int64_t id = dt_sql_run(db, DT_QUERY("SELECT id FROM traces WHERE uid = ?1 AND setup = ?2 AND (@) = (#)",
                                         {uid, fingerprint}, &dt_trace_key_record, trace));
    if (!id) {
        dt_setup setup = {0};
        dt_store_load_setup(other, fingerprint, &setup);
        dt_store_save_setup(db, &setup);
        id = dt_store_add_trace(db, fingerprint, trace);
        dt_sql_run(db, DT_QUERY("UPDATE traces SET uid = ?2 WHERE id = ?1", {id, uid}));
    }
    dt_store_attach_trace(db, run, id, trace, 0);
}

static void copy_run(dt_db *db, dt_db *other, const dt_calibration *run)
{
    dt_store_save_setup(db, &run->setup);
    const int64_t id = dt_store_add_run(db, run);
    dt_sql_run(db, DT_QUERY("UPDATE runs SET uid = ?2, @ = # WHERE id = ?1", {id, uid_of_run(other, run->id)},
                            &dt_created_record, run));
    for (int32_t at = 0; at < run->n_cells; at++) {
        dt_store_save_cell(db, id, &run->cells[at], 0);
    }
    for (int32_t at = 0; at < run->n_traces; at++) {
        copy_trace(db, other, id, &run->traces[at]);
    }
    dt_store_save_outcome(db, id, run);
    dt_store_add_points(db, id, run->points, run->n_points);
}

static int32_t copy_runs(dt_db *db, dt_db *other)
{
    int32_t n_ids;
    int32_t n_added = 0;
    int64_t *ids = dt_sql_read_ids(other, DT_QUERY("SELECT id FROM runs ORDER BY id"), &n_ids);
    for (int32_t at = 0; at < n_ids && db->status == DT_OK && other->status == DT_OK; at++) {
        if (!find_copy(db, other, ids[at])) {
            dt_calibration run;
            dt_store_load_run(other, ids[at], true, &run);
            if (other->status == DT_OK) {
                copy_run(db, other, &run);
            }
            dt_calibration_free(&run);
            ids[n_added++] = ids[at];
        }
    }
    /* Last, since a run may borrow from one that came after it. */
    for (int32_t at = 0; at < n_added; at++) {
        const int64_t lender =
            dt_sql_run(other, DT_QUERY("SELECT acceptance_run FROM runs WHERE id = ?1", {ids[at]}));
        if (lender) {
            dt_sql_run(db, DT_QUERY("UPDATE runs SET acceptance_run = nullif(?2, 0) WHERE id = ?1",
                                    {find_copy(db, other, ids[at]), find_copy(db, other, lender)}));
        }
    }
    free(ids);
    return n_added;
}

dt_status dt_db_merge(dt_db *db, const char *other_path, int32_t *n_added, dt_error *error)
{
    dt_db *other;
    *n_added = 0;
    DT_TRY(dt_db_open(other_path, false, &other, error));
    dt_sql_begin(db, true);
    dt_sql_begin(other, false);
    const int32_t n_copied = copy_runs(db, other);

    /* The other's lock goes first, as it may be the same file. Its failure is the cause of any here. */
    const dt_status other_status = dt_sql_end(other, error);
    dt_db_close(other);
    if (other_status != DT_OK) {
        db->status = other_status;
        db->error = *error;
    }
    DT_TRY(dt_sql_end(db, error));
    *n_added = n_copied;
    return DT_OK;
}

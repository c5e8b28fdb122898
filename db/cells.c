/* Cells and their samples. A cell belongs to a setup and gains samples from any run that uses it; run_samples
 * says which of them each run had. */
#include "db/store.h"

#include "engine/base/size.h"

#include <stdlib.h>

#define RUNS_CELL "SELECT cells.id FROM run_cells JOIN cells ON cells.id = cell WHERE run = ?1 AND (@) = (#)"

static void load_cell(dt_db *db, int64_t run, int64_t id, dt_timings *cell)
{
    dt_sql_read(
        db,
        DT_QUERY("SELECT @ FROM cells WHERE id = ?2 AND setup = (SELECT setup FROM runs WHERE id = ?1)",
                 {run, id}, &dt_cell_record),
        cell);
    cell->id = id;
    cell->samples =
        dt_sql_read_all(db,
                        DT_QUERY("SELECT @ FROM samples WHERE cell = ?2 AND id IN "
                                 "(SELECT sample FROM run_samples WHERE run = ?1 AND cell = ?2) ORDER BY id",
                                 {run, id}, &dt_sample_record),
                        &cell->n_samples);
    cell->capacity = (size_t)cell->n_samples;
    if (cell->max_total == 0 && cell->n_samples > 0) {
        dt_sql_fail_damaged(db, "cells", "a load that did not fit in memory has samples");
    }
}

void dt_store_load_cells(dt_db *db, dt_calibration *run)
{
    int32_t n_ids;
    int64_t *ids = dt_sql_read_ids(
        db, DT_QUERY("SELECT cell FROM run_cells WHERE run = ?1 ORDER BY id", {run->id}), &n_ids);
    run->cells = DT_NEW(dt_timings, n_ids);
    if (!run->cells) {
        dt_sql_fail_memory(db);
    }
    for (int32_t at = 0; run->cells && at < n_ids; at++) {
        load_cell(db, run->id, ids[at], &run->cells[run->n_cells++]);
    }
    free(ids);
}

static void attach_cell(dt_db *db, int64_t run, int64_t id)
{
    dt_sql_run(db, DT_QUERY("INSERT INTO run_cells (run, cell) VALUES (?1, ?2)", {run, id}));
}

static int64_t reuse_cell(dt_db *db, int64_t run, int64_t setup, const dt_timings *key)
{
    const int64_t id = dt_sql_run(
        db, DT_QUERY("SELECT max(id) FROM cells WHERE setup = ?1 AND (@) = (#) AND max_total >= limit_total",
                     {setup}, &dt_cell_key_record, key));
    if (id) {
        attach_cell(db, run, id);
        dt_sql_run(db, DT_QUERY("INSERT INTO run_samples (run, cell, sample) SELECT ?1, cell, id FROM "
                                "samples WHERE cell = ?2",
                                {run, id}));
    }
    return id;
}

dt_status dt_db_find_cell(dt_db *db, const dt_calibration *run, bool reuse, dt_timings *cell, dt_error *error)
{
    const dt_timings key = {
        .sampler = cell->sampler, .batch = cell->batch, .context = cell->context, .limits = cell->limits};
    dt_timings found = key;
    dt_sql_begin(db, reuse);
    const int64_t setup = dt_store_require_run(db, run->id);
    int64_t id = dt_sql_run(db, DT_QUERY(RUNS_CELL, {run->id}, &dt_cell_key_record, &key));
    if (!id && reuse) {
        id = reuse_cell(db, run->id, setup, &key);
    }
    if (id) {
        load_cell(db, run->id, id, &found);
    }
    const dt_status status = dt_sql_end(db, error);
    if (status != DT_OK) {
        free(found.samples);
    }
    *cell = status == DT_OK ? found : key;
    return status;
}

int64_t dt_store_save_cell(dt_db *db, int64_t run, const dt_timings *cell, int32_t first_sample)
{
    const int64_t setup = dt_store_require_run(db, run);
    if (cell->max_total == 0 && cell->n_samples > 0) {
        dt_sql_fail(db, DT_ERR_INPUT, "cannot store samples of a load that did not fit in memory");
    }
    /* By key and not by id, since another process on the same run may have made the cell. */
    int64_t id = dt_sql_run(db, DT_QUERY(RUNS_CELL, {run}, &dt_cell_record, cell));
    if (!id) {
        /* Other runs may share a cell with another max_total, so that one is left to them unchanged. */
        dt_sql_run(db, DT_QUERY("DELETE FROM run_cells WHERE run = ?1 AND cell IN (" RUNS_CELL ")", {run},
                                &dt_cell_key_record, cell));
        id = dt_sql_run(db, DT_QUERY("INSERT INTO cells (setup, @) VALUES (?1, #) RETURNING id", {setup},
                                     &dt_cell_record, cell));
        attach_cell(db, run, id);
    }
    for (int32_t at = id == cell->id ? first_sample : 0; at < cell->n_samples; at++) {
        const int64_t sample =
            dt_sql_run(db, DT_QUERY("INSERT INTO samples (cell, @) VALUES (?1, #) RETURNING id", {id},
                                    &dt_sample_record, &cell->samples[at]));
        dt_sql_run(db, DT_QUERY("INSERT INTO run_samples (run, cell, sample) VALUES (?1, ?2, ?3)",
                                {run, id, sample}));
    }
    return id;
}

dt_status dt_db_save_cell(dt_db *db, const dt_calibration *run, dt_timings *cell, int32_t first_sample,
                          dt_error *error)
{
    dt_sql_begin(db, true);
    const int64_t id = dt_store_save_cell(db, run->id, cell, first_sample);
    DT_TRY(dt_sql_end(db, error));
    cell->id = id;
    return DT_OK;
}

/* store.h: the steps that the calls of db.h are made of. Each runs inside its caller's transaction, and fails
 * as sql.h describes. Runs, cells and traces are given by id. */
#ifndef DT_STORE_H
#define DT_STORE_H

#include "db/records.h"
#include "db/sql.h"

/* Returns the fingerprint of the run's setup. DT_ERR_MISSING when there is no such run. */
int64_t dt_store_require_run(dt_db *db, int64_t run);

void dt_store_load_setup(dt_db *db, int64_t fingerprint, dt_setup *setup);
void dt_store_save_setup(dt_db *db, const dt_setup *setup);

/* Adds an unfinished run with no measurements, and returns its id. Its setup must be stored. */
int64_t dt_store_add_run(dt_db *db, const dt_calibration *run);

/* Stores how the run ended, and its solutions. */
void dt_store_save_outcome(dt_db *db, int64_t id, const dt_calibration *run);

void dt_store_add_points(dt_db *db, int64_t run, const dt_point *points, int32_t n_points);

/* Overwrites all of `run`. Without `whole`, leaves out cells, traces and points. */
void dt_store_load_run(dt_db *db, int64_t id, bool whole, dt_calibration *run);
void dt_store_load_cells(dt_db *db, dt_calibration *run);
void dt_store_load_traces(dt_db *db, dt_calibration *run);

/* Returns the id of the run's cell that took the samples. */
int64_t dt_store_save_cell(dt_db *db, int64_t run, const dt_timings *cell, int32_t first_sample);

/* Adds a trace with this key and no prompts, and returns its id. */
int64_t dt_store_add_trace(dt_db *db, int64_t setup, const dt_trace *trace);

/* Gives the run the stored trace `id` and the prompts from first_prompt on, storing those that it lacks. */
void dt_store_attach_trace(dt_db *db, int64_t run, int64_t id, const dt_trace *trace, int32_t first_prompt);

/* Makes the run's traces exactly those that it holds. */
void dt_store_replace_traces(dt_db *db, const dt_calibration *run);

/* Adds a prompt to the stored trace `id`, whose key is in `trace`, and returns the new row's id. */
int64_t dt_store_add_prompt(dt_db *db, int64_t id, const dt_trace *trace, const dt_prompt_trace *prompt);

/* Appends the prompt of that row to `trace`. */
void dt_store_load_prompt(dt_db *db, int64_t row, dt_trace *trace);

#endif

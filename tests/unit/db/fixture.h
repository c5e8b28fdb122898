/* fixture.h: seeded calibrations, and ways to store, compare and damage them. */
#ifndef DT_TEST_DB_FIXTURE_H
#define DT_TEST_DB_FIXTURE_H

#include "db/db.h"
#include "engine/base/hash.h"
#include "engine/base/size.h"
#include "tests/unit/base/scratch.h"

/* Expects a variable named `error`. */
#define assert_ok(call) assert_string_equal((call) == DT_OK ? "" : error.message, "")

/* A finished run, with at least two cells of several samples and two traces of several prompts. Traces are at
 * least two levels deep, and their first prompt has several positions. */
dt_calibration random_run(uint64_t seed);
dt_sample random_sample(uint64_t *state);
dt_prompt_trace random_prompt(uint64_t *state, dt_shape limits, int32_t index);

/* What `run` asked, with nothing stored or measured. */
dt_calibration request_of(const dt_calibration *run);
dt_timings cell_key(const dt_timings *cell);
dt_trace trace_key(const dt_trace *trace);

/* Stores a run in the calls that a calibration makes. It asserts nothing, so a child process may use it. */
dt_status store_run(dt_db *db, dt_calibration *run, dt_error *error);

/* The run under this id equals `run` in everything but ids. */
void assert_stored(dt_db *db, int64_t id, const dt_calibration *run);
void assert_same_cell(const dt_timings *a, const dt_timings *b);
void assert_same_trace(const dt_trace *a, const dt_trace *b);
int32_t count_runs(dt_db *db, dt_run_filter filter);

dt_path path_in(const char *folder, const char *name);
dt_db *open_db(const dt_path *path);

/* Creates a database that holds random_run(seed) as run 1. */
dt_path db_with_run(const char *folder, const char *name, uint64_t seed);

/* Runs statements on a connection of their own, and returns the last integer that they gave. */
int64_t run_sql(const dt_path *path, const char *sql);

/* Passes SQLite's checks of its pages and foreign keys. */
void assert_sound(const dt_path *path);

#endif

/* Kills, rival writers, a full disk and a read-only folder, each in a child process. */
#include "tests/unit/db/fixture.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { N_WRITERS = 3, N_SHARED_PROMPTS = 10, NOBODY = 65534 };

typedef dt_status job(const dt_path *path, uint64_t seed, dt_error *error);

static pid_t start(job *work, const dt_path *path, uint64_t seed)
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        dt_error error = {"it did not fail as expected"};
        const dt_status status = work(path, seed, &error);
        if (status != DT_OK) {
            fprintf(stderr, "%s\n", error.message);
        }
        _exit((int)status);
    }
    return child;
}

static int wait_for(pid_t child)
{
    int result;
    assert_int_equal(waitpid(child, &result, 0), child);
    return result;
}

/* Each run's n_prompts is replaced by its seed, so that a reader knows what it should hold. */
static dt_calibration numbered_run(uint64_t seed)
{
    dt_calibration run = random_run(seed);
    run.n_prompts = (int32_t)seed;
    return run;
}

static dt_status write_until_failure(const dt_path *path, uint64_t seed, dt_error *error)
{
    dt_db *db;
    dt_status status = dt_db_open(path->text, true, &db, error);
    for (; status == DT_OK; seed++) {
        dt_calibration run = numbered_run(seed);
        status = store_run(db, &run, error);
        dt_calibration_free(&run);
    }
    dt_db_close(db);
    return status;
}

/* Every run loads, and holds whole cells and traces up to where its writer stopped. The file takes more. */
static void assert_survived(const dt_path *path)
{
    dt_error error;
    dt_db *db = open_db(path);
    assert_sound(path);
    const int32_t n_runs = count_runs(db, (dt_run_filter){0});
    for (int64_t id = 1; id <= n_runs; id++) {
        dt_calibration loaded;
        assert_ok(dt_db_load_run(db, id, &loaded, &error));
        dt_calibration run = numbered_run((uint64_t)loaded.n_prompts);
        for (int32_t at = 0; at < loaded.n_cells; at++) {
            assert_same_cell(&loaded.cells[at], &run.cells[at]);
        }
        for (int32_t at = 0; at < loaded.n_traces; at++) {
            assert_same_trace(&loaded.traces[at], &run.traces[at]);
        }
        if (loaded.finished) {
            assert_stored(db, id, &run);
        }
        dt_calibration_free(&loaded);
        dt_calibration_free(&run);
    }
    dt_calibration next = random_run(1 << 20);
    assert_ok(store_run(db, &next, &error));
    dt_calibration_free(&next);
    dt_db_close(db);
    assert_int_equal(unlink(path->text), 0);
}

static void a_killed_writer_loses_only_its_last_call(void **folder)
{
    uint64_t state = 1;
    const dt_path path = path_in(*folder, "killed.db");
    for (uint64_t trial = 1; trial <= 60; trial++) {
        const pid_t child = start(write_until_failure, &path, 1000 * trial);
        /* The first kill of each file comes early, to land in its creation. */
        usleep((useconds_t)dt_random_below(&state, trial % 4 == 1 ? 4000 : 30000));
        assert_int_equal(kill(child, SIGKILL), 0);
        assert_true(WIFSIGNALED(wait_for(child)));
        if (trial % 4 == 0) {
            assert_survived(&path);
        }
    }
}

static dt_status fill_the_disk(const dt_path *path, uint64_t limit_bytes, dt_error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit_bytes, limit_bytes}) != 0) {
        return DT_ERR_SYSTEM;
    }
    const dt_status status = write_until_failure(path, 1, error);
    const bool explained =
        strstr(error->message, path->text) && strstr(error->message, "free some disk space");
    return status == DT_ERR_SYSTEM && explained ? DT_OK : status;
}

static void a_full_disk_is_reported_and_harms_nothing(void **folder)
{
    const dt_path path = path_in(*folder, "full.db");
    for (uint64_t limit_bytes = 50; limit_bytes < 600000; limit_bytes += 77777) {
        assert_int_equal(wait_for(start(fill_the_disk, &path, limit_bytes)), 0);
        assert_survived(&path);
    }
}

/* Takes up the run of seed 1, and adds the same prompts as every other writer, and a sample with each. */
static dt_status share_a_run(const dt_path *path, uint64_t seed, dt_error *error)
{
    dt_db *db;
    dt_calibration run = random_run(1);
    dt_timings cell = cell_key(run.cells);
    dt_trace trace = trace_key(run.traces);
    cell.max_total = cell.limits.total;
    dt_status status = dt_db_open(path->text, true, &db, error);
    DT_CHECK(status == DT_OK ? dt_db_begin_run(db, &run, error) : status);
    for (int32_t at = 0; at < N_SHARED_PROMPTS; at++) {
        uint64_t state = (uint64_t)at;
        dt_prompt_trace prompt = random_prompt(&state, run.limits, at);
        DT_CHECK(dt_trace_add(&trace, &prompt, error));
        DT_CHECK(dt_timings_add(&cell, random_sample(&seed), error));
        DT_CHECK(dt_db_save_trace(db, &run, &trace, at, error));
        DT_CHECK(dt_db_save_cell(db, &run, &cell, at, error));
    }
cleanup:
    free(cell.samples);
    dt_trace_free(&trace);
    dt_calibration_free(&run);
    dt_db_close(db);
    return status;
}

static void rivals_create_one_file_and_share_one_run(void **folder)
{
    dt_error error;
    const dt_path path = path_in(*folder, "new/shared.db");
    for (int trial = 0; trial < 5; trial++) {
        pid_t children[N_WRITERS];
        for (uint64_t at = 0; at < N_WRITERS; at++) {
            children[at] = start(share_a_run, &path, at << 32);
        }
        for (int at = 0; at < N_WRITERS; at++) {
            assert_int_equal(wait_for(children[at]), 0);
        }
        dt_db *db = open_db(&path);
        dt_calibration run;
        assert_int_equal(count_runs(db, (dt_run_filter){0}), 1);
        assert_ok(dt_db_load_run(db, 1, &run, &error));
        assert_true(run.n_cells == 1 && run.n_traces == 1);
        assert_int_equal(run.cells->n_samples, N_WRITERS * N_SHARED_PROMPTS);
        assert_int_equal(run.traces->n_prompts, N_SHARED_PROMPTS);
        dt_calibration_free(&run);
        dt_db_close(db);
        assert_sound(&path);
        assert_int_equal(unlink(path.text), 0);
    }
}

static dt_status read_but_not_write(const dt_path *path, uint64_t id, dt_error *error)
{
    /* Permissions do not bind root. */
    if (geteuid() == 0 && setuid(NOBODY) != 0) {
        return DT_FAIL(error, DT_ERR_SYSTEM, "cannot give up root");
    }
    dt_db *db;
    dt_calibration run;
    DT_TRY(dt_db_open(path->text, false, &db, error));
    dt_status status = dt_db_load_run(db, (int64_t)id, &run, error);
    if (status == DT_OK &&
        (dt_db_delete_run(db, run.id, error) != DT_ERR_SYSTEM || !strstr(error->message, "read-only"))) {
        status = DT_ERR_SYSTEM;
    }
    dt_calibration_free(&run);
    dt_db_close(db);
    return status;
}

static void a_lone_copy_reads_in_a_read_only_folder(void **folder)
{
    const dt_path path = db_with_run(*folder, "runs.db", 1);
    const dt_path moved = path_in(*folder, "moved.db");
    assert_int_equal(rename(path.text, moved.text) | chmod(moved.text, 0444) | chmod(*folder, 0555), 0);
    const int result = wait_for(start(read_but_not_write, &moved, 1));
    assert_int_equal(chmod(*folder, 0700) | unlink(moved.text) | result, 0);
    assert_int_equal(rmdir(*folder) | mkdir(*folder, 0700), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DT_SCRATCH_TEST(a_killed_writer_loses_only_its_last_call),
        DT_SCRATCH_TEST(a_full_disk_is_reported_and_harms_nothing),
        DT_SCRATCH_TEST(rivals_create_one_file_and_share_one_run),
        DT_SCRATCH_TEST(a_lone_copy_reads_in_a_read_only_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

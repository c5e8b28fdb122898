/* Every operator case on every instruction set that this processor has. */
#include "engine/backend/check.h"
#include "engine/backend/cpu/cpu.h"
#include "tests/unit/backend/reference.h"
#include "tests/unit/backend/support.h"

static void matches_the_reference_at_every_thread_count(void **state)
{
    dt_backend reference = reference_backend();
    uint64_t fingerprints[3] = {0};
    for (int32_t n_threads = 1; n_threads <= 3; n_threads++) {
        dt_error error;
        dt_backend *cpu = NULL;
        assert_ok(dt_cpu_create(*state, n_threads, &cpu, &error), error);
        dt_status status =
            dt_check_backend(cpu, &reference, DT_CASES_ALL, &fingerprints[n_threads - 1], &error);
        dt_backend_destroy(cpu);
        assert_ok(status, error);
        assert_int_equal(fingerprints[n_threads - 1], fingerprints[0]);
    }
}

int main(void)
{
    int n_failed = 0;
    for (int32_t i = 0; dt_cpu_instruction_set(i); i++) {
        const char *name = dt_cpu_instruction_set(i);
        const struct CMUnitTest tests[] = {
            {.name = name,
             .test_func = matches_the_reference_at_every_thread_count,
             .initial_state = (void *)name},
        };
        n_failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return n_failed;
}

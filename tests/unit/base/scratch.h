/* scratch.h: tests whose state is the path of an empty folder, which is removed afterwards. */
#ifndef DT_TEST_SCRATCH_H
#define DT_TEST_SCRATCH_H

#include "engine/base/file.h"
#include "tests/unit/base/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DT_SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, dt_scratch_create, dt_scratch_destroy)

static inline int dt_scratch_create(void **folder)
{
    *folder = strdup(P_tmpdir "/draftune-XXXXXX");
    return *folder && mkdtemp(*folder) ? 0 : -1;
}

static inline int dt_scratch_remove(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

static inline int dt_scratch_destroy(void **folder)
{
    int result = nftw(*folder, dt_scratch_remove, 8, FTW_DEPTH | FTW_PHYS);
    free(*folder);
    return result;
}

static inline dt_path dt_scratch_write(const char *folder, const char *name, const void *bytes,
                                       size_t n_bytes)
{
    dt_path path;
    dt_error error;
    assert_int_equal(dt_path_format(&path, &error, "%s/%s", folder, name), DT_OK);
    assert_int_equal(dt_file_write(path.text, bytes, n_bytes, &error), DT_OK);
    return path;
}

#endif

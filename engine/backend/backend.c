#include "engine/backend/backend.h"

#include "engine/backend/check.h"
#include "engine/backend/cpu/cpu.h"
#include "engine/backend/cuda/cuda.h"

#include <stdlib.h>

/* The N of "cuda:N", 0 for "cuda", and -1 for any other name. */
static int32_t gpu_index(const char *device)
{
    static const char PREFIX[] = "cuda:";
    if (strncmp(device, PREFIX, strlen(PREFIX)) != 0) {
        return strcmp(device, "cuda") == 0 ? 0 : -1;
    }
    const char *number = device + strlen(PREFIX);
    size_t n_digits = strspn(number, "0123456789");
    return n_digits >= 1 && n_digits <= 4 && number[n_digits] == '\0' ? (int32_t)strtol(number, NULL, 10)
                                                                      : -1;
}

static dt_status open_gpu(int32_t index, dt_backend **backend, dt_error *error)
{
    DT_TRY(dt_cuda_create(index, backend, error));
    dt_status status = dt_check_device(*backend, error);
    if (status != DT_OK) {
        dt_backend_destroy(*backend);
        *backend = NULL;
    }
    return status;
}

dt_status dt_backend_create(const char *device, int32_t n_threads, dt_backend **backend, dt_error *error)
{
    *backend = NULL;
    if (!device) {
        dt_status status = open_gpu(0, backend, error);
        return status == DT_ERR_MISSING ? dt_cpu_create(NULL, n_threads, backend, error) : status;
    }
    if (strcmp(device, "cpu") == 0) {
        return dt_cpu_create(NULL, n_threads, backend, error);
    }
    int32_t index = gpu_index(device);
    if (index < 0) {
        return DT_FAIL(error, DT_ERR_USAGE, "unknown device '%.40s'; expected cpu, cuda or cuda:N", device);
    }
    return open_gpu(index, backend, error);
}

void dt_backend_destroy(dt_backend *backend)
{
    if (backend) {
        backend->ops->destroy(backend);
    }
}

#include "engine/backend/backend.h"

#include "engine/backend/cpu/cpu.h"

dt_status dt_backend_create(const char *device, int32_t n_threads, dt_backend **backend, dt_error *error)
{
    *backend = NULL;
    if (device && strcmp(device, "cpu") != 0) {
        return DT_FAIL(error, DT_ERR_USAGE, "device '%s' is not in this build; use --device cpu", device);
    }
    return dt_cpu_create(NULL, n_threads, backend, error);
}

void dt_backend_destroy(dt_backend *backend)
{
    if (backend) {
        backend->ops->destroy(backend);
    }
}

/* device.h: one GPU: its stream, its memory, copies to and from it, and its lasting error.
 *
 * Invariants:
 * 1. All work goes to the one stream, after dt_device_enter has made the GPU the thread's current one.
 * 2. Once `status` is not DT_OK it never changes, and dt_device_enter refuses further work.
 * 3. A staging segment is written only after the copies that last read it have finished. */
#ifndef DT_CUDA_DEVICE_H
#define DT_CUDA_DEVICE_H

#include "engine/backend/backend.h"

#include <cuda_runtime_api.h>

enum { DT_STAGING_SEGMENTS = 4 };

typedef struct {
    int32_t index;
    struct cudaDeviceProp properties;
    int driver_version; /* 1000 × major + 10 × minor */
    cudaStream_t stream;

    char *staging; /* pinned ring of DT_STAGING_SEGMENTS segments */
    cudaEvent_t segment_read[DT_STAGING_SEGMENTS];
    size_t segment, segment_used_bytes;

    dt_status status;
    dt_error error;
} dt_device;

/* `device` starts zeroed, and is closed after a failure too. Fails as dt_cuda_create does. */
dt_status dt_device_open(dt_device *device, int32_t index, dt_error *error);
void dt_device_close(dt_device *device);

/* Makes the GPU current. False once it has failed. */
bool dt_device_enter(dt_device *device);

/* Records a failure, unless there is one already. `action` completes "cuda:0 failed to ...". */
void dt_device_fail(dt_device *device, const char *action, const char *cause);

/* The same for a runtime call's result. True while the GPU has not failed. */
bool dt_device_note(dt_device *device, cudaError_t result, const char *action);

/* These keep the contracts of the operators with the same names. Too little memory is not a lasting error. */
size_t dt_device_free_bytes(dt_device *device);
dt_status dt_device_allocate(dt_device *device, size_t n_bytes, void **data, dt_error *error);
void dt_device_release(dt_device *device, void *data);
void dt_device_upload(dt_device *device, void *data, const void *host, size_t n_bytes);
dt_status dt_device_download(dt_device *device, void *host, const void *data, size_t n_bytes,
                             dt_error *error);
dt_status dt_device_finish(dt_device *device, dt_error *error);

#endif

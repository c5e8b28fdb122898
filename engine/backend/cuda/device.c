#include "engine/backend/cuda/device.h"

#include "engine/base/size.h"

enum { SEGMENT_BYTES = 4 << 20, COPY_ALIGNMENT = 64 };

static dt_status find_gpu(dt_device *device, dt_error *error)
{
    int n_gpus = 0;
    cudaError_t result = cudaGetDeviceCount(&n_gpus);
    (void)cudaDriverGetVersion(&device->driver_version);
    if (result == cudaErrorStubLibrary ||
        (result == cudaErrorInsufficientDriver && device->driver_version == 0)) {
        return DT_FAIL(error, DT_ERR_MISSING,
                       "cuda:%d: no NVIDIA driver was found; install one, or use --device cpu",
                       device->index);
    }
    if (result == cudaErrorNoDevice || (result == cudaSuccess && device->index >= n_gpus)) {
        return DT_FAIL(
            error, DT_ERR_MISSING,
            "cuda:%d: no such GPU among the %d visible; see nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
            "--device cpu",
            device->index, n_gpus);
    }
    if (result == cudaErrorInsufficientDriver) {
        return DT_FAIL(
            error, DT_ERR_SYSTEM,
            "cuda:%d: the driver supports CUDA %d and this build needs %d; update it, or use --device cpu",
            device->index, device->driver_version / 1000, CUDART_VERSION / 1000);
    }
    if (result == cudaSuccess) {
        result = cudaGetDeviceProperties(&device->properties, device->index);
    }
    if (!dt_device_note(device, result, "start")) {
        return dt_device_finish(device, error);
    }
    if (device->properties.major < 8) {
        return DT_FAIL(error, DT_ERR_SYSTEM,
                       "cuda:%d: %s has compute capability %d.%d, below 8.0; use --device cpu", device->index,
                       device->properties.name, device->properties.major, device->properties.minor);
    }
    return DT_OK;
}

dt_status dt_device_open(dt_device *device, int32_t index, dt_error *error)
{
    device->index = index;
    DT_TRY(find_gpu(device, error));

    void *staging = NULL;
    bool ok = dt_device_enter(device) &&
              dt_device_note(device, cudaStreamCreateWithFlags(&device->stream, cudaStreamNonBlocking),
                             "create a stream") &&
              dt_device_note(device, cudaMallocHost(&staging, (size_t)DT_STAGING_SEGMENTS * SEGMENT_BYTES),
                             "pin host memory");
    device->staging = staging;
    for (int i = 0; ok && i < DT_STAGING_SEGMENTS; i++) {
        ok =
            dt_device_note(device, cudaEventCreateWithFlags(&device->segment_read[i], cudaEventDisableTiming),
                           "create an event");
    }
    return dt_device_finish(device, error);
}

void dt_device_close(dt_device *device)
{
    if (!device->stream) {
        return;
    }
    (void)cudaSetDevice(device->index);
    (void)cudaStreamSynchronize(device->stream);
    for (int i = 0; i < DT_STAGING_SEGMENTS && device->segment_read[i]; i++) {
        (void)cudaEventDestroy(device->segment_read[i]);
    }
    (void)cudaFreeHost(device->staging);
    (void)cudaStreamDestroy(device->stream);
}

bool dt_device_enter(dt_device *device)
{
    return dt_device_note(device, cudaSetDevice(device->index), "start");
}

void dt_device_fail(dt_device *device, const char *action, const char *cause)
{
    if (device->status == DT_OK) {
        device->status =
            DT_FAIL(&device->error, DT_ERR_SYSTEM,
                    "cuda:%d failed to %s: %s; check the GPU with nvidia-smi, or use --device cpu",
                    device->index, action, cause);
    }
}

bool dt_device_note(dt_device *device, cudaError_t result, const char *action)
{
    if (result != cudaSuccess) {
        dt_device_fail(device, action, cudaGetErrorString(result));
    }
    return device->status == DT_OK;
}

size_t dt_device_free_bytes(dt_device *device)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (dt_device_enter(device)) {
        dt_device_note(device, cudaMemGetInfo(&free_bytes, &total_bytes), "measure its memory");
    }
    return free_bytes;
}

dt_status dt_device_allocate(dt_device *device, size_t n_bytes, void **data, dt_error *error)
{
    *data = NULL;
    if (!dt_device_enter(device)) {
        return dt_device_finish(device, error);
    }
    cudaError_t result = n_bytes > device->properties.totalGlobalMem ? cudaErrorMemoryAllocation
                                                                     : cudaMalloc(data, DT_MAX(n_bytes, 1));
    if (result == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError();
        return DT_FAIL(
            error, DT_ERR_MEMORY,
            "cuda:%d has %zu MiB free and %zu MiB more are needed; use a smaller model, batch or context",
            device->index, dt_device_free_bytes(device) >> 20, (n_bytes >> 20) + 1);
    }
    return dt_device_note(device, result, "allocate memory") ? DT_OK : dt_device_finish(device, error);
}

void dt_device_release(dt_device *device, void *data)
{
    if (data) {
        (void)dt_device_enter(device);
        dt_device_note(device, cudaStreamSynchronize(device->stream), "finish its work");
        dt_device_note(device, cudaFree(data), "release memory");
    }
}

static bool next_segment(dt_device *device)
{
    cudaError_t result = cudaEventRecord(device->segment_read[device->segment], device->stream);
    device->segment = (device->segment + 1) % DT_STAGING_SEGMENTS;
    device->segment_used_bytes = 0;
    /* Waiting for an event that was never recorded returns at once. */
    return dt_device_note(device, result, "upload") &&
           dt_device_note(device, cudaEventSynchronize(device->segment_read[device->segment]), "upload");
}

void dt_device_upload(dt_device *device, void *data, const void *host, size_t n_bytes)
{
    bool ok = dt_device_enter(device);
    size_t done = 0;
    while (ok && done < n_bytes) {
        if (device->segment_used_bytes == SEGMENT_BYTES) {
            ok = next_segment(device);
            continue;
        }
        size_t piece = DT_MIN(n_bytes - done, SEGMENT_BYTES - device->segment_used_bytes);
        char *staged = device->staging + device->segment * SEGMENT_BYTES + device->segment_used_bytes;
        memcpy(staged, (const char *)host + done, piece);
        ok = dt_device_note(
            device,
            cudaMemcpyAsync((char *)data + done, staged, piece, cudaMemcpyHostToDevice, device->stream),
            "upload");
        device->segment_used_bytes += DT_ROUND_UP(piece, COPY_ALIGNMENT);
        done += piece;
    }
}

dt_status dt_device_download(dt_device *device, void *host, const void *data, size_t n_bytes, dt_error *error)
{
    if (dt_device_enter(device) && n_bytes > 0) {
        dt_device_note(device, cudaMemcpyAsync(host, data, n_bytes, cudaMemcpyDeviceToHost, device->stream),
                       "return its results");
    }
    return dt_device_finish(device, error);
}

dt_status dt_device_finish(dt_device *device, dt_error *error)
{
    if (!dt_device_enter(device) ||
        !dt_device_note(device, cudaStreamSynchronize(device->stream), "finish its work")) {
        *error = device->error;
    }
    return device->status;
}

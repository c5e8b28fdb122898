#include "engine/backend/cuda/graphs.h"

static void forget(dt_recording *recording)
{
    /* A graph that is still running is freed when it ends. */
    if (recording->graph) {
        (void)cudaGraphExecDestroy(recording->graph);
    }
    *recording = (dt_recording){0};
}

/* The key's entry, whose last_use is 0 when it is new. */
static dt_recording *find_or_add(dt_graphs *graphs, uint64_t key)
{
    dt_recording *spare = &graphs->recordings[0];
    for (int32_t i = 0; i < graphs->n_recordings; i++) {
        dt_recording *recording = &graphs->recordings[i];
        if (recording->key == key) {
            return recording;
        }
        spare = recording->last_use < spare->last_use ? recording : spare;
    }
    if (graphs->n_recordings < DT_MAX_GRAPHS) {
        spare = &graphs->recordings[graphs->n_recordings++];
    }
    forget(spare);
    spare->key = key;
    return spare;
}

/* NULL when no graph could be made, for want of memory for instance. Nothing has run either way. */
static cudaGraphExec_t record(dt_device *device, void (*queue)(void *context), void *context)
{
    cudaGraph_t captured = NULL;
    cudaGraphExec_t graph = NULL;
    cudaError_t result = cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeThreadLocal);
    if (result == cudaSuccess) {
        queue(context);
        result = cudaStreamEndCapture(device->stream, &captured);
    }
    if (result == cudaSuccess) {
        result = cudaGraphInstantiate(&graph, captured, 0);
        (void)cudaGraphDestroy(captured);
    }
    (void)cudaGetLastError();
    return result == cudaSuccess ? graph : NULL;
}

void dt_graphs_run(dt_graphs *graphs, dt_device *device, uint64_t key, void (*queue)(void *context),
                   void *context)
{
    if (graphs->running || !dt_device_enter(device)) {
        queue(context);
        return;
    }
    graphs->running = true;
    dt_recording *recording = find_or_add(graphs, key);
    if (recording->last_use != 0 && !recording->tried) {
        recording->graph = record(device, queue, context);
        recording->tried = true;
    }
    recording->last_use = ++graphs->n_uses;

    if (!recording->graph) {
        queue(context);
    } else if (dt_device_enter(device)) {
        dt_device_note(device, cudaGraphLaunch(recording->graph, device->stream), "launch a graph");
    }
    graphs->running = false;
}

void dt_graphs_clear(dt_graphs *graphs, dt_device *device)
{
    if (graphs->n_recordings > 0) {
        (void)dt_device_enter(device);
    }
    while (graphs->n_recordings > 0) {
        forget(&graphs->recordings[--graphs->n_recordings]);
    }
}

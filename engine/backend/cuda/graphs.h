/* graphs.h: a bounded cache of CUDA graphs, behind the `run` operator. */
#ifndef DT_CUDA_GRAPHS_H
#define DT_CUDA_GRAPHS_H

#include "engine/backend/cuda/device.h"

enum { DT_MAX_GRAPHS = 256 };

typedef struct {
    uint64_t key;
    uint64_t last_use;
    cudaGraphExec_t graph; /* NULL until the key's second use, and when it cannot be recorded */
    bool tried;            /* to record it */
} dt_recording;

/* Starts zeroed. */
typedef struct {
    dt_recording recordings[DT_MAX_GRAPHS];
    int32_t n_recordings;
    uint64_t n_uses;
    bool running; /* inside `queue` */
} dt_graphs;

/* A key's first use runs `queue`, its second records it, and later ones replay. When the cache is full the
 * key unused for longest is forgotten. */
void dt_graphs_run(dt_graphs *graphs, dt_device *device, uint64_t key, void (*queue)(void *context),
                   void *context);

/* Forgets every key. */
void dt_graphs_clear(dt_graphs *graphs, dt_device *device);

#endif

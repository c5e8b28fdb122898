/* safetensors.h: one mapped safetensors file, and the index that lists a model's shards. */
#ifndef DT_SAFETENSORS_H
#define DT_SAFETENSORS_H

#include "engine/base/dtype.h"
#include "engine/base/error.h"

#include <jansson.h>
#include <stdbool.h>

#define DT_SAFETENSORS_SINGLE "model.safetensors"
#define DT_SAFETENSORS_INDEX "model.safetensors.index.json"

/* Everything it points to lives as long as its file is open. */
typedef struct {
    const char *name;
    const char *type_name;
    dt_dtype dtype;      /* DT_N_DTYPES for any type that the engine does not compute with */
    const json_t *shape; /* an array of integers */
    const unsigned char *data;
    size_t n_bytes;
} dt_stored_tensor;

typedef struct {
    dt_stored_tensor *tensors; /* inside the file, and not overlapping */
    size_t n_tensors;
    json_t *header;
    void *map;
    size_t n_bytes;
} dt_safetensors;

/* The caller closes `file`, after a failure too. */
dt_status dt_safetensors_open(const char *path, dt_safetensors *file, dt_error *error);
void dt_safetensors_close(dt_safetensors *file);

/* Reads an index file. *weight_map maps tensor names to shard names, which are plain file names; the keys of
 * *shards are the distinct shard names. The caller owns both references, after a failure too. */
dt_status dt_safetensors_read_index(const char *path, json_t **weight_map, json_t **shards, dt_error *error);

#endif

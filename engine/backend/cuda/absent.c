/* Stands in for the CUDA back end in a build without the toolkit. */
#include "engine/backend/cuda/cuda.h"

dt_status dt_cuda_create(int32_t index, dt_backend **backend, dt_error *error)
{
    *backend = NULL;
    return DT_FAIL(error, DT_ERR_MISSING,
                   "cuda:%d: this build has no CUDA; rebuild with -DDRAFTUNE_CUDA=ON, or use --device cpu",
                   index);
}

/* cuda.h: the CUDA back end. */
#ifndef DT_CUDA_H
#define DT_CUDA_H

#include "engine/backend/backend.h"

/* Opens the GPU numbered `index`, unchecked. DT_ERR_MISSING when the build has no CUDA or the host has no
 * driver or no such GPU; any other failure means a GPU that cannot be used. */
dt_status dt_cuda_create(int32_t index, dt_backend **backend, dt_error *error);

#endif

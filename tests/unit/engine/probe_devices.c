/* probe_devices: prints the instruction sets that this processor runs, and "cuda" if there is a GPU, even a
 * faulty one. */
#include "engine/backend/cpu/cpu.h"
#include "engine/backend/cuda/cuda.h"

#include <stdio.h>

int main(void)
{
    dt_error error;
    dt_backend *gpu = NULL;
    for (int32_t index = 0; dt_cpu_instruction_set(index); index++) {
        puts(dt_cpu_instruction_set(index));
    }
    if (dt_cuda_create(0, &gpu, &error) != DT_ERR_MISSING) {
        puts("cuda");
    }
    dt_backend_destroy(gpu);
    return 0;
}

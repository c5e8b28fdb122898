/* cpu.h: the CPU back end. */
#ifndef DT_CPU_H
#define DT_CPU_H

#include "engine/backend/backend.h"

/* The instruction sets that this build and processor can run, best first; NULL past the last, which is
 * always "portable". */
const char *dt_cpu_instruction_set(int32_t index);

/* `instruction_set` is one of those names, or NULL for the one that DRAFTUNE_CPU names, else the best.
 * n_threads is 0 for one per core that the process may use. */
dt_status dt_cpu_create(const char *instruction_set, int32_t n_threads, dt_backend **backend,
                        dt_error *error);

#endif

/* workload.h: prompts as a pair's tokens. */
#ifndef DT_WORKLOAD_H
#define DT_WORKLOAD_H

#include "engine/decode/request.h"

typedef struct {
    dt_tokens *prompts;
    int32_t n_prompts;
    int32_t longest;
    double mean_length;
    uint64_t fingerprint;
} dt_workload;

/* From one text, else from a file, else the built-in prompts. Free it after a failure too. */
dt_status dt_workload_load(const dt_pair *pair, const char *text, const char *path, dt_workload *workload,
                           dt_error *error);
void dt_workload_free(dt_workload *workload);

/* The prompt to take at this turn. The order visits each once and spreads over the whole file from the start,
 * so a part of it is a fair sample even when the file is sorted by topic. */
int32_t dt_workload_pick(const dt_workload *workload, int32_t turn);

dt_request dt_workload_request(const dt_workload *workload, int32_t index, int32_t max_tokens,
                               dt_sampling sampling);

/* The longest text that any of its requests can reach. */
int32_t dt_workload_max_text(const dt_workload *workload, const dt_pair *pair, int32_t max_tokens);

#endif

#include "profiler/workload.h"

#include "engine/base/size.h"
#include "profiler/prompts.h"

#include <stdlib.h>

dt_status dt_workload_load(const dt_pair *pair, const char *text, const char *path, dt_workload *workload,
                           dt_error *error)
{
    dt_status status;
    json_t *conversations = NULL;
    *workload = (dt_workload){0};
    DT_CHECK(text   ? dt_prompts_from_text(text, &conversations, error)
             : path ? dt_prompts_load(path, &conversations, error)
                    : dt_prompts_builtin(&conversations, error));
    const int32_t n_prompts = (int32_t)json_array_size(conversations);
    workload->prompts = DT_NEW(dt_tokens, n_prompts);
    if (!workload->prompts) {
        DT_CHECK(DT_FAIL_MEMORY(error));
    }
    workload->n_prompts = n_prompts;

    for (int32_t index = 0; index < n_prompts; index++) {
        dt_tokens *tokens = &workload->prompts[index];
        status = dt_pair_encode(pair, json_array_get(conversations, (size_t)index), tokens, error);
        if (status != DT_OK) {
            if (text) {
                dt_error_prefix(error, "the prompt");
            } else {
                dt_error_prefix(error, "prompt %d of %s", index + 1,
                                path ? path : "the built-in ones (see --prompts)");
            }
            goto cleanup;
        }
        workload->longest = DT_MAX(workload->longest, tokens->n_ids);
        workload->mean_length += (double)tokens->n_ids / n_prompts;
        workload->fingerprint =
            dt_hash_bytes(workload->fingerprint, tokens->ids, (size_t)tokens->n_ids * sizeof(int32_t));
    }
cleanup:
    json_decref(conversations);
    return status;
}

void dt_workload_free(dt_workload *workload)
{
    for (int32_t index = 0; index < workload->n_prompts; index++) {
        free(workload->prompts[index].ids);
    }
    free(workload->prompts);
    *workload = (dt_workload){0};
}

static int32_t common_divisor(int32_t a, int32_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

int32_t dt_workload_pick(const dt_workload *workload, int32_t turn)
{
    /* Steps of the golden ratio leave the most even gaps. */
    int32_t stride = (int32_t)(0.618034 * workload->n_prompts);
    while (common_divisor(workload->n_prompts, stride) != 1) {
        stride++;
    }
    return (int32_t)((int64_t)turn * stride % workload->n_prompts);
}

dt_request dt_workload_request(const dt_workload *workload, int32_t index, int32_t max_tokens,
                               dt_sampling sampling)
{
    const dt_tokens *prompt = &workload->prompts[index];
    return (dt_request){
        .prompt = prompt->ids, .n_prompt = prompt->n_ids, .max_tokens = max_tokens, .sampling = sampling};
}

int32_t dt_workload_max_text(const dt_workload *workload, const dt_pair *pair, int32_t max_tokens)
{
    return dt_request_max_text(&(dt_request){.n_prompt = workload->longest, .max_tokens = max_tokens},
                               &pair->target_config);
}

#include "profiler/trace.h"

#include "engine/base/size.h"

#include <stdlib.h>

dt_status dt_trace_add(dt_trace *trace, dt_prompt_trace *prompt, dt_error *error)
{
    if (!DT_RESERVE(trace->prompts, trace->capacity, (size_t)trace->n_prompts + 1)) {
        dt_prompt_trace_free(prompt);
        return DT_FAIL_MEMORY(error);
    }
    trace->prompts[trace->n_prompts++] = *prompt;
    *prompt = (dt_prompt_trace){0};
    return DT_OK;
}

void dt_prompt_trace_free(dt_prompt_trace *prompt)
{
    free(prompt->starts);
    free(prompt->nodes);
    free(prompt->hits);
    free(prompt->log_probabilities);
    *prompt = (dt_prompt_trace){0};
}

void dt_trace_free(dt_trace *trace)
{
    for (int32_t at = 0; at < trace->n_prompts; at++) {
        dt_prompt_trace_free(&trace->prompts[at]);
    }
    free(trace->prompts);
    trace->prompts = NULL;
    trace->n_prompts = 0;
    trace->capacity = 0;
}

int64_t dt_trace_positions(const dt_trace *trace)
{
    int64_t n_positions = 0;
    for (int32_t at = 0; at < trace->n_prompts; at++) {
        n_positions += trace->prompts[at].n_positions;
    }
    return n_positions;
}

int32_t dt_trace_find(const dt_prompt_trace *prompt, int32_t position, int32_t node)
{
    for (int32_t at = prompt->starts[position]; at < prompt->starts[position + 1]; at++) {
        if (prompt->nodes[at] == node) {
            return at - prompt->starts[position];
        }
    }
    return -1;
}

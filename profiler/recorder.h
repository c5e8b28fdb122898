/* recorder.h: records a draft's candidates along text that the target has already produced. */
#ifndef DT_RECORDER_H
#define DT_RECORDER_H

#include "engine/decode/request.h"
#include "engine/draft/draft.h"
#include "profiler/trace.h"

/* The most nodes below one root that the recorder asks a draft about. */
int32_t dt_recorder_nodes(dt_shape limits);

/* Adds one prompt to the trace for each finished request, under indices[i]. The draft has a free slot for
 * each. */
dt_status dt_recorder_run(dt_draft *draft, const dt_request *requests, const int32_t *indices,
                          int32_t n_requests, const dt_progress *progress, dt_trace *trace, dt_error *error);

#endif

/* decoder.h: runs requests on a pair, a batch at a time, refilling slots as requests finish.
 *
 * Invariants, between rounds:
 * 1. The target's cache holds each job's text except its last token, the root.
 * 2. A request's tokens depend on nothing but its prompt and sampling: the target picks every one of them.
 * 3. There is room for a whole tree past the longest text, so trees never shrink near the end.
 * After a failure the decoder can only be destroyed. One thread at a time uses it. */
#ifndef DT_DECODER_H
#define DT_DECODER_H

#include "engine/decode/batch.h"
#include "engine/decode/request.h"
#include "engine/model/runner.h"

typedef struct {
    int32_t n_slots;
    int32_t max_text;      /* of prompt and output */
    dt_shape shape;        /* covers every policy's limits */
    int32_t n_draft_nodes; /* if the draft will be asked about more nodes in a round than `shape` has */
} dt_decoder_limits;

typedef struct {
    double prefill_ms; /* the target's */
    double draft_prefill_ms;
    double decode_ms;       /* rounds, without either prefill */
    int64_t n_first_tokens; /* one for each request, from its prefill */
    int64_t n_round_tokens;
} dt_decoder_totals;

typedef struct {
    const dt_pair *pair;
    dt_runner *target;
    dt_draft *draft; /* NULL when the pair has none or the limits never draft */
    dt_batch batch;  /* each job's owner is its dt_request */
    dt_decoder_totals totals;
    int32_t *choices; /* of one pass */
    int32_t *places;  /* of one tree's nodes in its `ranked` */
} dt_decoder;

/* The device memory that the limits need, beside the weights. */
void dt_decoder_bytes(const dt_pair *pair, const dt_decoder_limits *limits, size_t *target_bytes,
                      size_t *draft_bytes);

/* DT_ERR_MEMORY, before anything is allocated, when the target's and the draft's needs do not fit together.
 */
dt_status dt_decoder_create(const dt_pair *pair, const dt_decoder_limits *limits, dt_decoder **decoder,
                            dt_error *error);
void dt_decoder_destroy(dt_decoder *decoder);

/* Prefills a request in a free slot and emits its first token, which may finish it. */
dt_status dt_decoder_admit(dt_decoder *decoder, dt_request *request, dt_error *error);

/* Runs one round for all jobs, and frees the slots of the requests that finish. */
dt_status dt_decoder_round(dt_decoder *decoder, dt_policy *policy, dt_error *error);

/* Frees a job's slot. */
void dt_decoder_drop(dt_decoder *decoder, dt_job *job);

/* Runs all the requests to their ends. */
dt_status dt_decoder_run(dt_decoder *decoder, dt_request *requests, int32_t n_requests, dt_policy *policy,
                         const dt_progress *progress, dt_error *error);

/* The parts of a round after dt_batch_draft, for timing them. `verify` runs the target over the trees and
 * sets the jobs' choices; `accept` settles the paths and both caches, but does not extend the texts. */
dt_status dt_decoder_verify(dt_decoder *decoder, dt_error *error);
void dt_decoder_accept(dt_decoder *decoder, dt_policy *policy);

#endif

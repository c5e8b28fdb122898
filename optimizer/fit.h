/* fit.h: fits the confidence map to a trace, and checks it on prompts that the fit did not see. */
#ifndef DT_FIT_H
#define DT_FIT_H

#include "engine/decode/confidence.h"
#include "profiler/trace.h"

enum { DT_RELIABILITY_BINS = 10 };

void dt_fit_confidence(const dt_trace *trace, dt_confidence *confidence);

/* Children of accepted nodes, each judged by a map fitted to the other half of the prompts. */
typedef struct {
    double n_nodes[DT_RELIABILITY_BINS];   /* by tenth of the predicted chance */
    double predicted[DT_RELIABILITY_BINS]; /* the mean chance */
    double accepted[DT_RELIABILITY_BINS];  /* the share that was accepted */
    double log_loss, raw_log_loss;         /* per node: of the map, and of the draft's own probabilities */
} dt_reliability;

dt_reliability dt_fit_check(const dt_trace *trace);

/* shares[top_k]: how often the true token was the draft's first, second... guess after a true node that lies
 * `depth` below the root. Returns how many such nodes the trace has. */
int64_t dt_fit_ranks(const dt_trace *trace, int32_t depth, double *shares);

#endif

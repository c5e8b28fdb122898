/* small_model.h: an ordinary, smaller model as the draft. */
#ifndef DT_SMALL_MODEL_H
#define DT_SMALL_MODEL_H

#include "engine/draft/draft.h"
#include "engine/model/runner.h"

/* Proposes only tokens below n_tokens. limits->n_nodes counts the nodes asked about below one root. */
dt_status dt_small_model_create(const dt_model *model, const dt_runner_limits *limits, int32_t n_tokens,
                                dt_draft **draft, dt_error *error);

#endif

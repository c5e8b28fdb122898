/* prompts.h: the conversations that a workload is made of. Each function returns a JSON array, owned by the
 * caller, of one or more conversations. A conversation is an array of {"role", "content"} with string values
 * that ends where the assistant is to reply. */
#ifndef DT_PROMPTS_H
#define DT_PROMPTS_H

#include "engine/base/error.h"

#include <jansson.h>

/* Reads text lines, JSON or JSON Lines with `prompt`, `messages`, `turns` or ShareGPT `conversations`. */
dt_status dt_prompts_load(const char *path, json_t **conversations, dt_error *error);

/* One user message. */
dt_status dt_prompts_from_text(const char *text, json_t **conversations, dt_error *error);

/* One conversation of one user message for each text. */
dt_status dt_prompts_from_texts(const char *const *texts, size_t n_texts, json_t **conversations,
                                dt_error *error);

/* 64 model-written prompts: chat, code, maths and summaries in turn, so any run of four covers them all. */
dt_status dt_prompts_builtin(json_t **conversations, dt_error *error);

#endif

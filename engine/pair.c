#include "engine/pair.h"

#include "engine/base/size.h"
#include "engine/formats/hub.h"

#include <stdlib.h>

static dt_status check_draft(dt_pair *pair, dt_error *error)
{
    dt_config config;
    DT_TRY(dt_config_load(pair->draft_path.text, &config, error));
    pair->n_shared_tokens = DT_MIN(config.vocab_size, pair->target_config.vocab_size);
    if (pair->options.random_weights) {
        return DT_OK;
    }
    dt_tokenizer *tokenizer = NULL;
    dt_status status = dt_tokenizer_load(pair->draft_path.text, &tokenizer, error);
    if (status == DT_OK) {
        status = dt_tokenizer_check_pair(pair->tokenizer, tokenizer, error);
    }
    dt_tokenizer_destroy(tokenizer);
    return status;
}

static dt_status find_models(dt_pair *pair, unsigned parts, const dt_progress *progress, dt_error *error)
{
    DT_TRY(dt_hub_resolve(pair->options.target, parts, progress, &pair->target_path, error));
    return pair->options.draft
               ? dt_hub_resolve(pair->options.draft, parts, progress, &pair->draft_path, error)
               : DT_OK;
}

dt_status dt_pair_open(const dt_pair_options *options, const dt_progress *progress, dt_pair **pair,
                       dt_error *error)
{
    dt_status status;
    dt_pair *made = DT_NEW(dt_pair, 1);
    if (!made) {
        return DT_FAIL_MEMORY(error);
    }
    made->options = *options;
    DT_CHECK(find_models(made, options->random_weights ? DT_HUB_CONFIG : DT_HUB_TOKENIZER, progress, error));
    DT_CHECK(dt_config_load(made->target_path.text, &made->target_config, error));
    if (!options->random_weights) {
        DT_CHECK(dt_tokenizer_load(made->target_path.text, &made->tokenizer, error));
        DT_CHECK(dt_chat_load(made->target_path.text, &made->chat, error));
    }
    made->n_shared_tokens = made->target_config.vocab_size;
    if (options->draft) {
        DT_CHECK(check_draft(made, error));
    }
    *pair = made;
    made = NULL;
cleanup:
    dt_pair_destroy(made);
    return status;
}

dt_status dt_pair_load(dt_pair *pair, const dt_progress *progress, dt_error *error)
{
    const dt_pair_options *options = &pair->options;
    DT_TRY(dt_backend_create(options->device, options->n_threads, &pair->backend, error));
    pair->draft_backend = pair->backend;
    if (options->draft && options->draft_device &&
        strcmp(options->draft_device, pair->backend->device) != 0) {
        dt_backend *other;
        DT_TRY(dt_backend_create(options->draft_device, options->n_threads, &other, error));
        if (strcmp(other->device, pair->backend->device) == 0) {
            dt_backend_destroy(other);
        } else {
            pair->draft_backend = other;
        }
    }
    if (!options->random_weights) {
        DT_TRY(find_models(pair, DT_HUB_TOKENIZER | DT_HUB_WEIGHTS, progress, error));
    }
    DT_TRY(dt_model_load(pair->backend, pair->target_path.text, options->random_weights, progress,
                         &pair->target, error));
    if (options->draft) {
        DT_TRY(dt_model_load(pair->draft_backend, pair->draft_path.text, options->random_weights, progress,
                             &pair->draft, error));
    }
    return DT_OK;
}

void dt_pair_destroy(dt_pair *pair)
{
    if (!pair) {
        return;
    }
    dt_model_destroy(pair->draft);
    dt_model_destroy(pair->target);
    if (pair->draft_backend != pair->backend) {
        dt_backend_destroy(pair->draft_backend);
    }
    dt_backend_destroy(pair->backend);
    dt_chat_destroy(pair->chat);
    dt_tokenizer_destroy(pair->tokenizer);
    free(pair);
}

dt_status dt_pair_encode(const dt_pair *pair, const json_t *messages, dt_tokens *tokens, dt_error *error)
{
    const dt_config *config = &pair->target_config;
    DT_TRY(dt_chat_encode(pair->chat, pair->tokenizer, messages, tokens, error));
    if (tokens->n_ids == 0) {
        return DT_FAIL(error, DT_ERR_INPUT, "it has no tokens; give the model some text to continue");
    }
    if (tokens->n_ids >= config->max_positions) {
        return DT_FAIL(error, DT_ERR_INPUT,
                       "it has %d tokens, but the target's context holds %d with the reply; shorten it",
                       tokens->n_ids, config->max_positions);
    }
    for (int32_t at = 0; at < tokens->n_ids; at++) {
        if (tokens->ids[at] >= config->vocab_size) {
            return DT_FAIL(
                error, DT_ERR_INPUT,
                "it has token %d, but the target has only %d; check that tokenizer.json is this model's",
                tokens->ids[at], config->vocab_size);
        }
    }
    return DT_OK;
}

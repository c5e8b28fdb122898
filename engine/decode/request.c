#include "engine/decode/request.h"

#include "engine/base/size.h"

#include <stdlib.h>
#include <utf8proc.h>

int32_t dt_request_max_text(const dt_request *request, const dt_config *config)
{
    return (int32_t)DT_MIN((int64_t)request->n_prompt + request->max_tokens, config->max_positions);
}

/* Appends a token's text, and cuts it at the first stop string that the token completes. */
static bool append_text(dt_request *request, const dt_tokenizer *tokenizer, int32_t token)
{
    dt_buffer *text = &request->text;
    const size_t old_bytes = text->n_bytes;
    dt_tokenizer_decode(tokenizer, token, text);
    if (text->n_bytes == old_bytes) {
        return false;
    }
    if (!request->text_begun && text->data[0] == ' ' && dt_tokenizer_strips_first_space(tokenizer)) {
        memmove(text->data, text->data + 1, text->n_bytes--);
    }
    request->text_begun = true;

    const char *first = NULL;
    for (int32_t at = 0; at < request->n_stops; at++) {
        size_t stop_bytes = strlen(request->stops[at]);
        size_t from = old_bytes - DT_MIN(old_bytes, stop_bytes - 1);
        const char *found = memmem(text->data + from, text->n_bytes - from, request->stops[at], stop_bytes);
        first = found && (!first || found < first) ? found : first;
    }
    if (first) {
        dt_buffer_truncate(text, (size_t)(first - text->data));
    }
    return first != NULL;
}

/* How many bytes that are not a character begin like one. They stand for one U+FFFD, as in `tokenizers`. */
static size_t broken_bytes(const uint8_t *bytes, size_t n_bytes)
{
    size_t n_broken = 1;
    for (size_t n_tried = 2; n_tried <= DT_MIN(n_bytes, 3); n_tried++) {
        uint8_t completed[4] = {0x80, 0x80, 0x80, 0x80};
        utf8proc_int32_t code;
        memcpy(completed, bytes, n_tried);
        n_broken = utf8proc_iterate(completed, 4, &code) > (utf8proc_ssize_t)n_tried ? n_tried : n_broken;
    }
    return n_broken;
}

static void repair_text(dt_buffer *text)
{
    dt_buffer repaired = {.failed = text->failed};
    const uint8_t *bytes = (const uint8_t *)text->data;
    for (size_t at = 0; at < text->n_bytes;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t n_bytes =
            utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text->n_bytes - at), &code);
        if (n_bytes > 0) {
            dt_buffer_append(&repaired, bytes + at, (size_t)n_bytes);
            at += (size_t)n_bytes;
        } else {
            dt_buffer_puts(&repaired, "\xef\xbf\xbd");
            at += broken_bytes(bytes + at, text->n_bytes - at);
        }
    }
    dt_buffer_free(text);
    *text = repaired;
}

dt_status dt_request_emit(dt_request *request, const dt_pair *pair, int32_t token, dt_error *error)
{
    const dt_config *config = &pair->target_config;
    dt_tokens *tokens = &request->tokens;
    if (!DT_RESERVE(tokens->ids, tokens->capacity, (size_t)tokens->n_ids + 1)) {
        return DT_FAIL_MEMORY(error);
    }
    tokens->ids[tokens->n_ids++] = token;

    bool stop = false;
    for (int32_t at = 0; at < config->n_end_tokens; at++) {
        stop = stop || token == config->end_tokens[at];
    }
    if (stop || (pair->tokenizer && append_text(request, pair->tokenizer, token))) {
        request->finish = DT_FINISHED_STOP;
    } else if (request->n_prompt + tokens->n_ids == dt_request_max_text(request, config)) {
        request->finish = DT_FINISHED_LENGTH;
    }
    if (request->finish != DT_UNFINISHED) {
        repair_text(&request->text);
    }
    return dt_buffer_status(&request->text, error);
}

void dt_request_clear(dt_request *request)
{
    free(request->tokens.ids);
    dt_buffer_free(&request->text);
    request->tokens = (dt_tokens){0};
    request->finish = DT_UNFINISHED;
    request->n_rounds = 0;
    request->decode_ms = 0;
    request->text_begun = false;
}

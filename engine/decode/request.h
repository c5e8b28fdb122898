/* request.h: one prompt to continue, its output, and the rules that end it. */
#ifndef DT_REQUEST_H
#define DT_REQUEST_H

#include "engine/decode/sampling.h"
#include "engine/pair.h"

typedef enum { DT_UNFINISHED, DT_FINISHED_STOP, DT_FINISHED_LENGTH } dt_finish;

typedef struct {
    /* Set by the caller, who keeps what they point to alive. */
    const int32_t *prompt;
    int32_t n_prompt;
    int32_t max_tokens;
    dt_sampling sampling;
    const char *const *stops; /* none of them empty */
    int32_t n_stops;

    /* Zero at first. The tokens run through the end token, or the one that completes a stop string. The text
     * ends before either, and is valid UTF-8 once the request has finished. */
    bool text_begun;
    dt_tokens tokens;
    dt_buffer text;
    dt_finish finish;
    int32_t n_rounds;
    double decode_ms; /* of the rounds that it took part in */
} dt_request;

/* The length of prompt and output at which the request ends. */
int32_t dt_request_max_text(const dt_request *request, const dt_config *config);

/* Adds a token to the output of an unfinished request, and finishes it if that is its last. */
dt_status dt_request_emit(dt_request *request, const dt_pair *pair, int32_t token, dt_error *error);

/* Frees the output and leaves the request ready to run again. */
void dt_request_clear(dt_request *request);

#endif

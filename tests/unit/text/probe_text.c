/* probe_text ACTION FOLDER: answers each request on standard input, which is a line with a byte count and
 * then those bytes, with one line of JSON. A failure to load goes to standard error, with exit status 1. */
#include "engine/text/chat.h"
#include "engine/text/utf8.h"

#include <stdlib.h>

typedef struct {
    dt_tokenizer *tokenizer;
    dt_chat *chat;
} model;

static void print_ids(const dt_tokens *tokens)
{
    printf("[");
    for (int32_t index = 0; index < tokens->n_ids; index++) {
        printf("%s%d", index > 0 ? "," : "", tokens->ids[index]);
    }
    printf("]\n");
}

static void print_hex(dt_span bytes)
{
    printf("\"");
    for (size_t at = 0; at < bytes.n_bytes; at++) {
        printf("%02x", (unsigned char)bytes.data[at]);
    }
    printf("\"\n");
}

static void decode(const dt_tokenizer *tokenizer, const json_t *ids, dt_buffer *text)
{
    for (size_t index = 0; index < json_array_size(ids); index++) {
        dt_tokenizer_decode(tokenizer, (int32_t)json_integer_value(json_array_get(ids, index)), text);
    }
    size_t start = dt_tokenizer_strips_first_space(tokenizer) && *dt_buffer_text(text) == ' ';
    print_hex(dt_span_cut(dt_span_of_buffer(text), start, text->n_bytes));
}

static dt_status answer(const model *loaded, dt_span action, dt_span request, dt_error *error)
{
    dt_status status = DT_OK;
    dt_tokens tokens = {0};
    dt_buffer text = {0};
    dt_tokenizer *draft = NULL;
    json_t *json = json_loadb(request.data, request.n_bytes, JSON_ALLOW_NUL, NULL);
    if (dt_span_is(action, "decode")) {
        decode(loaded->tokenizer, json, &text);
    } else if (dt_span_is(action, "render")) {
        DT_CHECK(dt_chat_render(loaded->chat, json, &text, error));
        print_hex(dt_span_of_buffer(&text));
    } else if (dt_span_is(action, "pair")) {
        DT_CHECK(dt_tokenizer_load(request.data, &draft, error));
        DT_CHECK(dt_tokenizer_check_pair(loaded->tokenizer, draft, error));
        printf("%d\n", dt_tokenizer_size(draft));
    } else if (dt_span_is(action, "chat")) {
        DT_CHECK(dt_chat_encode(loaded->chat, loaded->tokenizer, json, &tokens, error));
        print_ids(&tokens);
    } else {
        bool add_special = dt_span_is(action, "encode-special");
        DT_CHECK(dt_tokenizer_encode(loaded->tokenizer, request.data, request.n_bytes, add_special, &tokens,
                                     error));
        print_ids(&tokens);
    }
cleanup:
    json_decref(json);
    dt_tokenizer_destroy(draft);
    dt_buffer_free(&text);
    free(tokens.ids);
    return status;
}

static void serve(const model *loaded, dt_span action)
{
    char header[32];
    while (fgets(header, sizeof header, stdin)) {
        size_t n_bytes = strtoul(header, NULL, 10);
        char *request = calloc(n_bytes + 1, 1);
        dt_error error;
        if (request && fread(request, 1, n_bytes, stdin) == n_bytes &&
            answer(loaded, action, (dt_span){request, n_bytes}, &error) != DT_OK) {
            json_t *reply = json_pack("{ss}", "error", error.message);
            json_dumpf(reply, stdout, 0);
            printf("\n");
            json_decref(reply);
        }
        free(request);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: probe_text encode|encode-special|decode|pair|render|chat FOLDER\n");
        return 2;
    }
    dt_status status;
    dt_error error;
    model loaded = {0};
    DT_CHECK(dt_chat_load(argv[2], &loaded.chat, &error));
    if (strcmp(argv[1], "render") != 0) {
        DT_CHECK(dt_tokenizer_load(argv[2], &loaded.tokenizer, &error));
    }
    serve(&loaded, dt_span_of(argv[1]));
cleanup:
    if (status != DT_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    dt_tokenizer_destroy(loaded.tokenizer);
    dt_chat_destroy(loaded.chat);
    return status != DT_OK;
}

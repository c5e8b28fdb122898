/* bpe.h: a vocabulary and its merges. Immutable once created. */
#ifndef DT_BPE_H
#define DT_BPE_H

#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer_file.h"

enum { DT_MAX_TOKEN_IDS = 1 << 22 };

typedef struct dt_bpe dt_bpe;

/* One thread's working memory. Starts as {0}; release both arrays with free. */
typedef struct {
    struct dt_bpe_symbol *symbols;
    size_t symbols_capacity;
    uint64_t *heap;
    size_t heap_capacity;
} dt_bpe_scratch;

/* The caller destroys *bpe, after a failure too. */
dt_status dt_bpe_create(const dt_tokenizer_file *file, dt_bpe **bpe, dt_error *error);
void dt_bpe_destroy(dt_bpe *bpe);

/* One more than the greatest id. */
int32_t dt_bpe_size(const dt_bpe *bpe);

/* As the file spells it; empty for an id that is not in the vocabulary. */
dt_span dt_bpe_token(const dt_bpe *bpe, int32_t id);

/* Appends the ids of one piece of under 2^31 bytes, in O(n log n). */
dt_status dt_bpe_encode(const dt_bpe *bpe, dt_span piece, dt_bpe_scratch *scratch, dt_tokens *tokens,
                        dt_error *error);

dt_status dt_tokens_append(dt_tokens *tokens, int32_t id, dt_error *error);

#endif

/* stages.h: a tokenizer's normaliser or pre-tokeniser, as a chain of stages that each turn a piece of text
 * into pieces for the next. Immutable once created. */
#ifndef DT_STAGES_H
#define DT_STAGES_H

#include "engine/text/utf8.h"

enum { DT_MAX_STAGES = 16, DT_MAX_TEXT_BYTES = 16 << 20 };

typedef struct dt_stages dt_stages;

/* One thread's working memory for one chain. Starts as {0}. */
typedef struct {
    dt_buffer rewritten[DT_MAX_STAGES];
    void *match;
} dt_stages_scratch;

/* Takes pieces, which are never empty and last for the call. `is_first` marks the start of the whole text. */
typedef struct {
    dt_status (*take)(void *context, dt_span piece, bool is_first, dt_error *error);
    void *context;
} dt_piece_sink;

/* `part` is the JSON of either, may be null and must outlive the chain. The caller destroys *stages, after a
 * failure too. A normaliser yields at most one piece. */
dt_status dt_stages_create_normalizer(const json_t *part, dt_stages **stages, dt_error *error);
dt_status dt_stages_create_pre_tokenizer(const json_t *part, dt_stages **stages, dt_error *error);
void dt_stages_destroy(dt_stages *stages);

dt_status dt_stages_run(const dt_stages *stages, dt_span text, bool is_first, dt_stages_scratch *scratch,
                        dt_piece_sink sink, dt_error *error);
void dt_stages_scratch_free(dt_stages_scratch *scratch);

/* The byte that a character of the byte-level alphabet stands for, or -1. */
int32_t dt_byte_level_byte(int32_t code);

/* Whether a Metaspace pre-tokeniser or decoder has a marker put before the text. */
bool dt_metaspace_prepends(const json_t *part);

#endif

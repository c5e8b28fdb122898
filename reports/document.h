/* document.h: paragraphs and tables, written once and laid out for a terminal, a page or a file's comments.
 */
#ifndef DT_DOCUMENT_H
#define DT_DOCUMENT_H

#include "engine/base/buffer.h"

#include <jansson.h>

typedef enum {
    DT_MARKUP_TERMINAL, /* wrapped at 100 columns */
    DT_MARKUP_COMMENT,  /* the same, after "# " */
    DT_MARKUP_LINES,    /* each paragraph on one line */
    DT_MARKUP_HTML
} dt_markup;

/* Text gathers in `pending` until a call ends the block, which releases it. All text is made safe for the
 * markup, so arguments may hold any bytes. Running out of memory sets out->failed. */
typedef struct {
    dt_buffer *out;
    dt_markup markup;
    dt_buffer pending;
} dt_document;

#define DT_DOCUMENT_FORMAT __attribute__((format(printf, 2, 3)))

/* Adds text to the paragraph or cell in hand. */
void dt_document_add(dt_document *document, const char *format, ...) DT_DOCUMENT_FORMAT;

/* These add text too, then end a paragraph, a heading or a table's cell. */
void dt_document_say(dt_document *document, const char *format, ...) DT_DOCUMENT_FORMAT;
void dt_document_heading(dt_document *document, const char *format, ...) DT_DOCUMENT_FORMAT;
void dt_document_cell(dt_document *document, const char *format, ...) DT_DOCUMENT_FORMAT;

/* Adds a cell for each of the titles, which '|' separates. */
void dt_document_titles(dt_document *document, const char *titles);
void dt_document_end_row(dt_document *document);

/* `alignment` has an 'l' or 'r' for each column, at most 16. The first row is the head. */
void dt_document_end_table(dt_document *document, const char *alignment);

/* A blank line, where the markup has them. */
void dt_document_gap(dt_document *document);

/* Releases what a DT_MARKUP_LINES document wrote, and returns it as a JSON string. */
json_t *dt_document_take_json(dt_document *document);

#endif

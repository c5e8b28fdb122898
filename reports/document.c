/* Pending text holds no control characters of its own, so tabs can end cells and newlines rows. */
#include "reports/document.h"

#include "engine/base/size.h"
#include "reports/quote.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_COLUMNS = 100, MAX_TABLE_COLUMNS = 16 };

static void add_list(dt_document *document, const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0) {
        document->out->failed = true;
        return;
    }
    dt_quote_line(&document->pending, text);
    free(text);
}

#define ADD_ARGUMENTS(document, format)        \
    do {                                       \
        va_list arguments;                     \
        va_start(arguments, format);           \
        add_list(document, format, arguments); \
        va_end(arguments);                     \
    } while (0)

static void end_block(dt_document *document)
{
    document->out->failed |= document->pending.failed;
    dt_buffer_free(&document->pending);
}

static int count_characters(const char *text, size_t n_bytes)
{
    int count = 0;
    for (size_t at = 0; at < n_bytes; at++) {
        count += (text[at] & 0xc0) != 0x80;
    }
    return count;
}

static const char *margin(const dt_document *document)
{
    return document->markup == DT_MARKUP_COMMENT ? "# " : "";
}

static void wrap(const dt_document *document)
{
    const int room = LINE_COLUMNS - (int)strlen(margin(document));
    int column = 0;
    dt_buffer_puts(document->out, margin(document));
    for (const char *word = dt_buffer_text(&document->pending); *word; word += *word == ' ') {
        size_t n_bytes = strcspn(word, " ");
        int width = count_characters(word, n_bytes);
        if (column > 0 && column + 1 + width > room && document->markup != DT_MARKUP_LINES) {
            dt_buffer_printf(document->out, "\n%s", margin(document));
            column = 0;
        }
        dt_buffer_printf(document->out, "%s%.*s", column > 0 ? " " : "", (int)n_bytes, word);
        column += (column > 0) + width;
        word += n_bytes;
    }
    dt_buffer_puts(document->out, "\n");
}

static void end_text(dt_document *document, const char *element)
{
    if (document->markup == DT_MARKUP_HTML) {
        dt_buffer_printf(document->out, "<%s>", element);
        dt_quote_html(document->out, document->pending.data, document->pending.n_bytes);
        dt_buffer_printf(document->out, "</%s>\n", element);
    } else {
        wrap(document);
    }
    end_block(document);
}

void dt_document_add(dt_document *document, const char *format, ...)
{
    ADD_ARGUMENTS(document, format);
}

void dt_document_say(dt_document *document, const char *format, ...)
{
    ADD_ARGUMENTS(document, format);
    end_text(document, "p");
}

void dt_document_heading(dt_document *document, const char *format, ...)
{
    ADD_ARGUMENTS(document, format);
    dt_document_gap(document);
    end_text(document, "h3");
}

void dt_document_cell(dt_document *document, const char *format, ...)
{
    ADD_ARGUMENTS(document, format);
    dt_buffer_puts(&document->pending, "\t");
}

void dt_document_titles(dt_document *document, const char *titles)
{
    for (; *titles; titles += *titles == '|') {
        size_t n_bytes = strcspn(titles, "|");
        dt_document_cell(document, "%.*s", (int)n_bytes, titles);
        titles += n_bytes;
    }
}

void dt_document_end_row(dt_document *document)
{
    dt_buffer_puts(&document->pending, "\n");
}

typedef struct {
    const char *text;
    size_t n_bytes;
    int row, column;
    bool ends_row;
} cell;

/* Steps to the next cell, or from {.text = table} to the first. */
static bool next_cell(cell *at, bool first)
{
    if (!first) {
        at->text += at->n_bytes + 1 + at->ends_row;
        at->row += at->ends_row;
        at->column = at->ends_row ? 0 : at->column + 1;
    }
    at->n_bytes = strcspn(at->text, "\t");
    if (at->text[at->n_bytes] == '\0') {
        return false;
    }
    at->ends_row = at->text[at->n_bytes + 1] == '\n';
    assert(at->column < MAX_TABLE_COLUMNS);
    return true;
}

static void write_html_table(dt_buffer *out, const char *table, const char *alignment)
{
    dt_buffer_puts(out, "<div class=\"table\"><table>\n");
    cell at = {.text = table};
    for (bool more = next_cell(&at, true); more; more = next_cell(&at, false)) {
        const char *element = at.row == 0 ? "th" : "td";
        dt_buffer_printf(out, "%s<%s class=\"%c\">", at.column == 0 ? "<tr>" : "", element,
                         alignment[at.column]);
        dt_quote_html(out, at.text, at.n_bytes);
        dt_buffer_printf(out, "</%s>%s", element, at.ends_row ? "</tr>\n" : "");
    }
    dt_buffer_puts(out, "</table></div>\n");
}

static void write_text_table(const dt_document *document, const char *table, const char *alignment)
{
    int widths[MAX_TABLE_COLUMNS] = {0};
    cell at = {.text = table};
    for (bool more = next_cell(&at, true); more; more = next_cell(&at, false)) {
        widths[at.column] = DT_MAX(widths[at.column], count_characters(at.text, at.n_bytes));
    }
    /* Spaces wait for the next text, so that no line ends with any. */
    int n_spaces = 0;
    at = (cell){.text = table};
    for (bool more = next_cell(&at, true); more; more = next_cell(&at, false)) {
        int padding = widths[at.column] - count_characters(at.text, at.n_bytes);
        int before = alignment[at.column] == 'r' ? padding : 0;
        dt_buffer_puts(document->out, at.column == 0 ? margin(document) : "");
        n_spaces += before;
        if (at.n_bytes > 0) {
            dt_buffer_printf(document->out, "%*s%.*s", n_spaces, "", (int)at.n_bytes, at.text);
            n_spaces = 0;
        }
        n_spaces = at.ends_row ? 0 : n_spaces + padding - before + 2;
        dt_buffer_puts(document->out, at.ends_row ? "\n" : "");
    }
}

void dt_document_end_table(dt_document *document, const char *alignment)
{
    if (document->markup == DT_MARKUP_HTML) {
        write_html_table(document->out, dt_buffer_text(&document->pending), alignment);
    } else {
        write_text_table(document, dt_buffer_text(&document->pending), alignment);
    }
    end_block(document);
}

void dt_document_gap(dt_document *document)
{
    if (document->markup == DT_MARKUP_TERMINAL || document->markup == DT_MARKUP_COMMENT) {
        dt_buffer_puts(document->out, document->markup == DT_MARKUP_COMMENT ? "#\n" : "\n");
    }
}

json_t *dt_document_take_json(dt_document *document)
{
    dt_buffer *out = document->out;
    json_t *text = out->failed ? NULL : json_stringn(dt_buffer_text(out), out->n_bytes - (out->n_bytes > 0));
    dt_buffer_free(out);
    return text;
}

#include "profiler/prompts.h"

#include "engine/base/file.h"
#include "engine/base/size.h"
#include "engine/text/utf8.h"

#include <strings.h>

#define KEYS "\"prompt\", \"messages\", \"turns\" or \"conversations\""

enum { MAX_FILE_BYTES = 64 << 20, MAX_RECORD_BYTES = 4 << 20, MAX_PROMPTS = 100000 };

/* In order of precedence: data sets that have both `messages` and `prompt` keep the whole chat in the first.
 */
static const char *const record_keys[] = {"messages", "conversations", "turns", "prompt"};

typedef struct {
    dt_span text;
    size_t at;
    size_t blamed; /* the offset whose line a failure names */
    json_t *conversations;
} reader;

/* A byte-order mark counts, since joining files leaves one at the start of a line. */
static bool is_blank(int32_t code)
{
    return code == 0xfeff || dt_utf8_is_space(code);
}

static dt_span trim(dt_span text)
{
    return dt_utf8_trim_end(dt_utf8_trim_start(text, is_blank), is_blank);
}

static dt_status add_message(json_t *conversation, const char *role, dt_span content, dt_error *error)
{
    json_t *message = json_pack("{ss ss%}", "role", role, "content", content.data, content.n_bytes);
    return json_array_append_new(conversation, message) == 0 ? DT_OK : DT_FAIL_MEMORY(error);
}

/* NULL for a speaker that is unknown. */
static const char *find_role(dt_span speaker)
{
    static const char *const roles[][2] = {{"user", "user human"},
                                           {"assistant", "assistant gpt chatgpt bing bard model"},
                                           {"system", "system developer"},
                                           {"tool", "tool"}};
    for (size_t index = 0; index < DT_COUNT(roles); index++) {
        if (dt_span_among(speaker, roles[index][1])) {
            return roles[index][0];
        }
    }
    return NULL;
}

static const json_t *either(const json_t *object, const char *key, const char *other_key)
{
    const json_t *value = json_object_get(object, key);
    return value ? value : json_object_get(object, other_key);
}

static dt_status read_content(const json_t *content, dt_buffer *text, dt_error *error)
{
    if (!json_is_string(content) && !json_is_array(content)) {
        return DT_FAIL(error, DT_ERR_INPUT, "no text; give it a string as \"content\" or \"value\"");
    }
    dt_span_append(text, dt_span_of_json(content));
    for (size_t index = 0; index < json_array_size(content); index++) {
        const json_t *part = json_object_get(json_array_get(content, index), "text");
        if (!json_is_string(part)) {
            return DT_FAIL(error, DT_ERR_INPUT, "content part %zu is not text; remove it", index + 1);
        }
        dt_buffer_puts(text, index > 0 ? "\n" : "");
        dt_span_append(text, dt_span_of_json(part));
    }
    return dt_buffer_status(text, error);
}

static dt_status read_message(const json_t *message, const char *role, json_t *conversation, dt_error *error)
{
    if (!role) {
        dt_span speaker = dt_span_of_json(either(message, "role", "from"));
        return DT_FAIL(error, DT_ERR_INPUT,
                       "the role is \"%.*s\"; set \"role\" to system, user, assistant or tool",
                       DT_SPAN_QUOTE(speaker));
    }
    dt_status status;
    dt_buffer text = {0};
    DT_CHECK(read_content(either(message, "content", "value"), &text, error));
    DT_CHECK(add_message(conversation, role, dt_span_of_buffer(&text), error));
cleanup:
    dt_buffer_free(&text);
    return status;
}

static const char *role_at(const json_t *messages, size_t index)
{
    return find_role(dt_span_of_json(either(json_array_get(messages, index), "role", "from")));
}

static bool has_role(const json_t *messages, size_t index, const char *role)
{
    const char *found = role_at(messages, index);
    return found && strcmp(found, role) == 0;
}

static dt_status read_messages(const json_t *messages, json_t *conversation, dt_error *error)
{
    size_t n_kept = json_array_size(messages);
    while (n_kept > 0 && has_role(messages, n_kept - 1, "assistant")) {
        n_kept--;
    }
    bool has_user = false;
    for (size_t index = 0; index < n_kept; index++) {
        dt_status status =
            read_message(json_array_get(messages, index), role_at(messages, index), conversation, error);
        if (status != DT_OK) {
            dt_error_prefix(error, "message %zu", index + 1);
            return status;
        }
        has_user = has_user || has_role(messages, index, "user");
    }
    return has_user ? DT_OK
                    : DT_FAIL(error, DT_ERR_INPUT, "no message is from the user; add one or remove it");
}

static dt_status read_prompt(dt_span text, json_t *conversation, dt_error *error)
{
    if (trim(text).n_bytes == 0) {
        return DT_FAIL(error, DT_ERR_INPUT, "the prompt is empty; give it some text");
    }
    return add_message(conversation, "user", text, error);
}

static dt_status read_record(const json_t *record, json_t *conversation, dt_error *error)
{
    dt_span system = dt_span_of_json(json_object_get(record, "system"));
    if (system.n_bytes > 0) {
        DT_TRY(add_message(conversation, "system", system, error));
    }
    const json_t *body = record;
    for (size_t index = 0; body == record && index < DT_COUNT(record_keys); index++) {
        const json_t *value = json_object_get(record, record_keys[index]);
        if (value && !json_is_null(value)) {
            bool is_turns = json_is_array(value) && strcmp(record_keys[index], "turns") == 0;
            body = is_turns ? json_array_get(value, 0) : value;
        }
    }
    if (json_is_string(body)) {
        return read_prompt(dt_span_of_json(body), conversation, error);
    }
    const json_t *first = json_array_get(body, 0);
    if (json_is_object(first)) {
        return read_messages(body, conversation, error);
    }
    return DT_FAIL(error, DT_ERR_INPUT,
                   "found no prompt; expected a string, or an object whose " KEYS " holds text or messages");
}

/* Appends an empty conversation, which the list owns. */
static dt_status add_conversation(json_t *conversations, json_t **conversation, dt_error *error)
{
    if (json_array_size(conversations) == MAX_PROMPTS) {
        return DT_FAIL(error, DT_ERR_INPUT, "more than the limit of %d prompts; keep a sample", MAX_PROMPTS);
    }
    *conversation = json_array();
    return json_array_append_new(conversations, *conversation) == 0 ? DT_OK : DT_FAIL_MEMORY(error);
}

static dt_status add_prompt(json_t *conversations, dt_span text, dt_error *error)
{
    json_t *conversation;
    DT_TRY(add_conversation(conversations, &conversation, error));
    return read_prompt(text, conversation, error);
}

static dt_status refuse_long_record(dt_error *error)
{
    return DT_FAIL(error, DT_ERR_INPUT, "a prompt is past the limit of %d bytes; shorten it",
                   MAX_RECORD_BYTES);
}

/* Steps over blanks, blames what follows and returns it. */
static dt_span skip_blanks(reader *in)
{
    dt_span rest = dt_utf8_trim_start(dt_span_cut(in->text, in->at, in->text.n_bytes), is_blank);
    in->blamed = in->at = in->text.n_bytes - rest.n_bytes;
    return rest;
}

static bool take(reader *in, const char *mark)
{
    bool found = dt_span_starts(skip_blanks(in), dt_span_of(mark));
    in->at += found;
    return found;
}

static dt_status take_json(reader *in, json_t **value, dt_error *error)
{
    dt_span rest = skip_blanks(in);
    size_t n_bytes = dt_utf8_floor(rest, MAX_RECORD_BYTES);
    json_error_t cause;
    *value = json_loadb(rest.data, n_bytes,
                        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES |
                            JSON_DECODE_INT_AS_REAL,
                        &cause);
    if (*value) {
        in->at += (size_t)cause.position;
        return DT_OK;
    }
    if ((size_t)cause.position == n_bytes && n_bytes < rest.n_bytes) {
        return refuse_long_record(error);
    }
    return DT_FAIL(
        error, DT_ERR_INPUT,
        "the record that starts here is not valid JSON (%s); mend it, or put plain prompts in a .txt file",
        cause.text);
}

static dt_status take_record(reader *in, dt_error *error)
{
    dt_status status;
    json_t *record;
    json_t *conversation;
    DT_CHECK(take_json(in, &record, error));
    DT_CHECK(add_conversation(in->conversations, &conversation, error));
    DT_CHECK(read_record(record, conversation, error));
cleanup:
    json_decref(record);
    return status;
}

/* An array of messages is one record; any other array is a list of them. */
static bool opens_list(reader ahead)
{
    if (!take(&ahead, "[")) {
        return false;
    }
    json_t *first;
    dt_error ignored;
    bool is_message = take_json(&ahead, &first, &ignored) == DT_OK && either(first, "role", "from") &&
                      either(first, "content", "value");
    json_decref(first);
    return !is_message;
}

/* Records are parsed one by one, so that each has a line and memory holds one at a time. */
static dt_status read_json(reader *in, dt_error *error)
{
    if (!opens_list(*in)) {
        while (skip_blanks(in).n_bytes > 0) {
            DT_TRY(take_record(in, error));
        }
        return DT_OK;
    }
    take(in, "[");
    for (bool first = true; !take(in, "]"); first = false) {
        if (!first && !take(in, ",")) {
            return DT_FAIL(error, DT_ERR_INPUT, "the JSON list needs a comma or its closing ] here; add it");
        }
        DT_TRY(take_record(in, error));
    }
    if (skip_blanks(in).n_bytes > 0) {
        return DT_FAIL(error, DT_ERR_INPUT,
                       "text follows the JSON list; keep one list, or one object a line");
    }
    return DT_OK;
}

static dt_span take_line(reader *in)
{
    dt_span line = skip_blanks(in);
    line.n_bytes = strcspn(line.data, "\r\n");
    in->at += line.n_bytes;
    return trim(line);
}

/* Whether a line opens a JSON object and has a key that only a prompt record would have. */
static bool is_record_line(dt_span line)
{
    reader in = {.text = line};
    while (take(&in, "[")) {
    }
    if (!take(&in, "{")) {
        return false;
    }
    /* Single quotes count too, so that a printed Python dict is refused and not taken for text. */
    for (size_t start = in.at; start < line.n_bytes; start = in.at + 1) {
        in.at = start + strcspn(line.data + start, "\"'\r\n");
        dt_span word = dt_span_cut(line, start, DT_MIN(in.at, line.n_bytes));
        if (dt_span_among(word, "prompt messages turns conversations content")) {
            return true;
        }
    }
    return false;
}

static dt_status read_lines(reader *in, dt_error *error)
{
    for (dt_span line = take_line(in); line.n_bytes > 0; line = take_line(in)) {
        if (line.n_bytes > MAX_RECORD_BYTES) {
            return refuse_long_record(error);
        }
        if (is_record_line(line)) {
            return DT_FAIL(error, DT_ERR_INPUT,
                           "a JSON record follows plain text; use one form for the whole file");
        }
        DT_TRY(add_prompt(in->conversations, line, error));
    }
    return DT_OK;
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool is_json(const char *path, reader ahead)
{
    dt_span line = take_line(&ahead);
    if (has_extension(path, ".json") || has_extension(path, ".jsonl") || has_extension(path, ".ndjson") ||
        dt_span_among(line, "[ { [{ [[") || is_record_line(line)) {
        return true;
    }
    /* A .txt file may well begin with a prompt that quotes JSON. */
    bool is_alone = skip_blanks(&ahead).n_bytes == 0;
    ahead.at = 0;
    bool is_list = take(&ahead, "[");
    bool is_object = take(&ahead, "{");
    bool opens_json = (is_list || is_object) && take(&ahead, "\"");
    return opens_json &&
           (!has_extension(path, ".txt") || (is_alone && is_list && line.data[line.n_bytes - 1] == ']'));
}

static dt_status read_all(const char *path, reader *in, dt_error *error)
{
    size_t n_text_bytes = strlen(in->text.data);
    in->blamed = dt_utf8_valid_bytes(dt_span_cut(in->text, 0, n_text_bytes));
    if (in->blamed < in->text.n_bytes) {
        return DT_FAIL(error, DT_ERR_INPUT, "byte 0x%02X is not UTF-8 text; save the file as UTF-8",
                       (uint8_t)in->text.data[in->blamed]);
    }
    DT_TRY(is_json(path, *in) ? read_json(in, error) : read_lines(in, error));
    if (json_array_size(in->conversations) == 0) {
        return DT_FAIL(error, DT_ERR_INPUT, "the file has no prompts; write one a line");
    }
    return DT_OK;
}

static size_t count_lines(dt_span text, size_t end)
{
    size_t n_lines = 1;
    for (size_t at = 0; at < end; at++) {
        n_lines += text.data[at] == '\n' || (text.data[at] == '\r' && text.data[at + 1] != '\n');
    }
    return n_lines;
}

/* Hands the list to the caller, or releases it after a failure. */
static dt_status deliver(dt_status status, json_t *list, json_t **conversations)
{
    *conversations = status == DT_OK ? list : NULL;
    json_decref(status == DT_OK ? NULL : list);
    return status;
}

dt_status dt_prompts_load(const char *path, json_t **conversations, dt_error *error)
{
    dt_status status;
    dt_buffer text = {0};
    reader in = {.conversations = json_array()};
    if (has_extension(path, ".csv") || has_extension(path, ".tsv") || has_extension(path, ".parquet")) {
        DT_CHECK(DT_FAIL(error, DT_ERR_INPUT, "%s is a table; save its prompts as JSON Lines or .txt", path));
    }
    DT_CHECK(dt_file_read_text(path, MAX_FILE_BYTES, &text, error));
    in.text = dt_span_of_buffer(&text);
    status = read_all(path, &in, error);
    if (status != DT_OK) {
        dt_error_prefix(error, "%s, line %zu", path, count_lines(in.text, in.blamed));
    }
cleanup:
    dt_buffer_free(&text);
    return deliver(status, in.conversations, conversations);
}

static dt_status add_text(json_t *conversations, dt_span text, dt_error *error)
{
    size_t n_valid_bytes = dt_utf8_valid_bytes(text);
    if (n_valid_bytes < text.n_bytes) {
        return DT_FAIL(error, DT_ERR_INPUT, "the prompt is not UTF-8 at byte %zu; convert it to UTF-8",
                       n_valid_bytes);
    }
    return add_prompt(conversations, text, error);
}

dt_status dt_prompts_from_texts(const char *const *texts, size_t n_texts, json_t **conversations,
                                dt_error *error)
{
    json_t *list = json_array();
    dt_status status = DT_OK;
    for (size_t index = 0; index < n_texts && status == DT_OK; index++) {
        status = add_text(list, dt_span_of(texts[index]), error);
    }
    return deliver(status, list, conversations);
}

dt_status dt_prompts_from_text(const char *text, json_t **conversations, dt_error *error)
{
    return dt_prompts_from_texts(&text, 1, conversations, error);
}

#include "engine/formats/hub_settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool is_switched_on(const char *name)
{
    const char *value = variable(name, "");
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

static double timeout_ms(const char *name)
{
    double seconds = strtod(variable(name, ""), NULL);
    return 1e3 * (seconds > 0 ? seconds : 30);
}

/* Joins the two parts and expands a leading "~". */
static dt_status expand_path(const char *start, const char *rest, dt_path *path, dt_error *error)
{
    if (start[0] != '~' || (start[1] != '/' && start[1] != '\0')) {
        return dt_path_format(path, error, "%s%s", start, rest);
    }
    const char *home = variable("HOME", NULL);
    if (!home) {
        return DT_FAIL(error, DT_ERR_USAGE, "HOME is not set; set HF_HOME to a folder for models");
    }
    return dt_path_format(path, error, "%s%s%s", home, start + 1, rest);
}

/* The path that `override` gives or, when that is NULL, `rest` under Hugging Face's home folder. */
static dt_status locate(const char *override, const char *rest, dt_path *path, dt_error *error)
{
    if (override) {
        return expand_path(override, "", path, error);
    }
    dt_path home;
    DT_TRY(expand_path(variable("HF_HOME", variable("XDG_CACHE_HOME", "~/.cache")),
                       variable("HF_HOME", NULL) ? "" : "/huggingface", &home, error));
    return dt_path_format(path, error, "%s%s", home.text, rest);
}

static dt_status store_token(const char *text, const char *source, char *token, dt_error *error)
{
    static const char spaces[] = " \t\r\n";
    text += strspn(text, spaces);
    size_t n_bytes = 0;
    while (isgraph((unsigned char)text[n_bytes])) {
        n_bytes++;
    }
    if (n_bytes >= DT_HUB_TOKEN_BYTES || text[n_bytes + strspn(text + n_bytes, spaces)] != '\0') {
        return DT_FAIL(error, DT_ERR_USAGE, "%s is not an access token; expected one word such as hf_...",
                       source);
    }
    memcpy(token, text, n_bytes);
    token[n_bytes] = '\0';
    return DT_OK;
}

/* Public models need no token, so a token file that cannot be read counts as none. */
static dt_status load_token(char *token, dt_error *error)
{
    const char *text = variable("HF_TOKEN", NULL);
    if (text) {
        return store_token(text, "HF_TOKEN", token, error);
    }
    dt_status status = DT_OK;
    dt_path path;
    dt_buffer file = {0};
    dt_error ignored;
    if (locate(variable("HF_TOKEN_PATH", NULL), "/token", &path, &ignored) == DT_OK &&
        dt_file_read_text(path.text, DT_HUB_TOKEN_BYTES, &file, &ignored) == DT_OK) {
        status = store_token(dt_buffer_text(&file), path.text, token, error);
    }
    dt_buffer_free(&file);
    return status;
}

dt_status dt_hub_settings_load(dt_hub_settings *settings, dt_error *error)
{
    *settings = (dt_hub_settings){
        .ca_file = variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL)),
        .ca_folder = variable("SSL_CERT_DIR", NULL),
        .offline = is_switched_on("HF_HUB_OFFLINE"),
        .metadata_timeout_ms = timeout_ms("HF_HUB_ETAG_TIMEOUT"),
        .download_timeout_ms = timeout_ms("HF_HUB_DOWNLOAD_TIMEOUT"),
    };
    DT_TRY(locate(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", NULL)), "/hub", &settings->cache,
                  error));

    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t n_bytes = strlen(endpoint);
    while (n_bytes > 0 && endpoint[n_bytes - 1] == '/') {
        n_bytes--;
    }
    DT_TRY(dt_path_format(&settings->endpoint, error, "%.*s", (int)n_bytes, endpoint));
    return load_token(settings->token, error);
}

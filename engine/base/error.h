/* error.h: the status that fallible functions return, and the message that goes with it. */
#ifndef DT_ERROR_H
#define DT_ERROR_H

#include <stdarg.h>

typedef enum {
    DT_OK = 0,
    DT_ERR_USAGE,   /* an option or argument that can never be right */
    DT_ERR_INPUT,   /* a file or prompt that is malformed, unsupported or past a limit */
    DT_ERR_MISSING, /* a file, model or record that does not exist */
    DT_ERR_MEMORY,  /* too little host or device memory */
    DT_ERR_SYSTEM   /* the disk, network, database or a device failed */
} dt_status;

/* One line that names the object, what was found and, where there is one, the fix. */
typedef struct {
    char message[640];
} dt_error;

/* Formats the message. Control characters become spaces, so it stays one line whatever it quotes. */
void dt_error_set(dt_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void dt_error_set_list(dt_error *error, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* Puts "PREFIX: " before the message. */
void dt_error_prefix(dt_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the message and yields `status`: `return DT_FAIL(error, DT_ERR_INPUT, "...");` */
#define DT_FAIL(error, status, ...) (dt_error_set(error, __VA_ARGS__), (dt_status)(status))

#define DT_FAIL_MEMORY(error) \
    DT_FAIL(error, DT_ERR_MEMORY, "out of memory in %s; free some and retry", __func__)

/* Returns from the caller when `call` fails. For functions that hold nothing to release. */
#define DT_TRY(call)                      \
    do {                                  \
        dt_status dt_try_status = (call); \
        if (dt_try_status != DT_OK) {     \
            return dt_try_status;         \
        }                                 \
    } while (0)

/* Stores the result in the caller's `status` and jumps to its `cleanup` label when `call` fails. */
#define DT_CHECK(call)         \
    do {                       \
        status = (call);       \
        if (status != DT_OK) { \
            goto cleanup;      \
        }                      \
    } while (0)

#endif

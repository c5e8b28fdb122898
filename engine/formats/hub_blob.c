/* The incomplete file is touched only under the blob's lock, and always holds a prefix of what the server
 * sent, without holes. */
#include "engine/formats/hub_blob.h"

#include "engine/base/size.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { LOCK_POLL_MS = 50, REPORTED_BYTES = 1 << 20 };

#define DISK_ADVICE "make room, or set HF_HUB_CACHE to a folder on another disk"

typedef struct {
    dt_hub_client *client;
    const dt_hub_blob *blob;
    const dt_progress *progress;
    dt_path path; /* of the incomplete file */
    int file;
    int64_t n_held_bytes;
} download_state;

/* Small files come and go too fast to be worth a line. */
static void report(const download_state *download, const char *verb, int64_t n_done_bytes)
{
    const dt_hub_blob *blob = download->blob;
    if (blob->n_bytes >= REPORTED_BYTES) {
        char stage[256];
        snprintf(stage, sizeof stage, "%s %s (%.0f MB)", verb, blob->label, (double)blob->n_bytes / 1e6);
        dt_progress_report(download->progress, stage, (double)n_done_bytes / (double)blob->n_bytes);
    }
}

static dt_status fail_disk(const char *verb, const char *path, dt_error *error)
{
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return DT_FAIL(error, DT_ERR_SYSTEM, "cannot %s %s: %s; %s", verb, path, strerror(errno),
                   full ? DISK_ADVICE : "set HF_HUB_CACHE to a folder that you can write");
}

/* Some holders delete the lock file as they leave, and a lock on a deleted file keeps nobody out. */
static bool is_still_named(int file, const char *path)
{
    struct stat held, named;
    return fstat(file, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

/* The caller closes *lock when it is not negative, after a failure too. */
static dt_status take_lock(const download_state *download, int *lock, dt_error *error)
{
    const char *path = download->blob->lock_path.text;
    DT_TRY(dt_file_make_parents(path, error));
    for (bool waited = false;; waited = true) {
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
        if (*lock < 0) {
            return fail_disk("create", path, error);
        }
        bool locked = flock(*lock, LOCK_EX | LOCK_NB) == 0;
        if (!locked && errno != EWOULDBLOCK) {
            return fail_disk("lock", path, error);
        }
        locked = locked && is_still_named(*lock, path);
        if (waited) {
            report(download, "waiting for another download of", locked ? download->blob->n_bytes : 0);
        }
        if (locked) {
            return DT_OK;
        }
        close(*lock);
        poll(NULL, 0, LOCK_POLL_MS);
    }
}

static dt_status check_room(const download_state *download, dt_error *error)
{
    struct statvfs disk;
    if (fstatvfs(download->file, &disk) != 0 || disk.f_blocks == 0) {
        return DT_OK;
    }
    double needed_mb = (double)(download->blob->n_bytes - download->n_held_bytes) / 1e6;
    double free_mb = (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize / 1e6;
    if (needed_mb > free_mb) {
        return DT_FAIL(error, DT_ERR_SYSTEM,
                       "it needs %.0f MB, and the disk of %s has %.0f MB free; " DISK_ADVICE, needed_mb,
                       download->path.text, free_mb);
    }
    return DT_OK;
}

static dt_status store_bytes(void *context, int64_t offset, const void *bytes, size_t n_bytes,
                             dt_error *error)
{
    download_state *download = context;
    int64_t end = offset + (int64_t)n_bytes;
    if (end > download->blob->n_bytes) {
        download->n_held_bytes = 0;
        return DT_FAIL(error, DT_ERR_SYSTEM,
                       "the server sent more than the %" PRId64 " bytes it announced; "
                       "check the proxy and HF_ENDPOINT",
                       download->blob->n_bytes);
    }
    for (int64_t at = offset; at < end;) {
        ssize_t n_written =
            pwrite(download->file, (const char *)bytes + (at - offset), (size_t)(end - at), at);
        if (n_written < 0 && errno != EINTR) {
            return fail_disk("write", download->path.text, error);
        }
        at += DT_MAX(n_written, 0);
        download->n_held_bytes = DT_MAX(download->n_held_bytes, at);
    }
    report(download, "downloading", end);
    return DT_OK;
}

/* Only attempts that gain nothing count as failures, so a large file survives any number of cuts. */
static dt_status receive(download_state *download, dt_error *error)
{
    const dt_hub_blob *blob = download->blob;
    DT_TRY(check_room(download, error));
    for (int32_t n_failures = 0; download->n_held_bytes < blob->n_bytes;) {
        int64_t offset = download->n_held_bytes;
        dt_hub_reply reply;
        dt_status status =
            dt_hub_client_get(download->client, blob->url, offset, store_bytes, download, &reply, error);
        if (status == DT_OK && download->n_held_bytes < blob->n_bytes) {
            reply.transient = true;
            status = DT_FAIL(error, DT_ERR_SYSTEM,
                             "the server sent %" PRId64 " of %" PRId64 " bytes; "
                             "run again to resume",
                             download->n_held_bytes, blob->n_bytes);
        }
        if (reply.transient && download->n_held_bytes > offset) {
            n_failures = 0;
        } else if (status != DT_OK && !dt_hub_client_back_off(&reply, &n_failures)) {
            return status;
        }
    }
    return DT_OK;
}

/* Reads the file back, so that it covers what earlier runs wrote. Drops the bytes when they are wrong. */
static dt_status verify(download_state *download, dt_error *error)
{
    const dt_hub_blob *blob = download->blob;
    if (!blob->sha256) {
        return DT_OK;
    }
    struct sha256_ctx hash;
    sha256_init(&hash);
    uint8_t block[1 << 16];
    for (int64_t at = 0; at < blob->n_bytes;) {
        ssize_t n_bytes = pread(download->file, block, sizeof block, at);
        if (n_bytes <= 0) {
            return fail_disk("read back", download->path.text, error);
        }
        sha256_update(&hash, (size_t)n_bytes, block);
        at += n_bytes;
        report(download, "verifying", at);
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[2 * SHA256_DIGEST_SIZE + 1] = "";
    sha256_digest(&hash, sizeof digest, digest);
    base16_encode_update(hex, sizeof digest, digest);
    if (strcmp(hex, blob->sha256) != 0) {
        download->n_held_bytes = 0;
        return DT_FAIL(error, DT_ERR_SYSTEM, "its SHA-256 is %s; expected %s; it was discarded, so run again",
                       hex, blob->sha256);
    }
    return DT_OK;
}

static dt_status fill(download_state *download, dt_error *error)
{
    struct stat info;
    if (fstat(download->file, &info) == 0 && info.st_size > 0 && info.st_size <= download->blob->n_bytes) {
        download->n_held_bytes = info.st_size;
        DT_TRY(receive(download, error));
        if (verify(download, error) == DT_OK) {
            return DT_OK;
        }
    }
    /* Whatever an earlier run left is of no use. */
    download->n_held_bytes = 0;
    if (ftruncate(download->file, 0) != 0) {
        return fail_disk("empty", download->path.text, error);
    }
    DT_TRY(receive(download, error));
    return verify(download, error);
}

static dt_status download_blob(download_state *download, dt_error *error)
{
    const char *path = download->path.text;
    DT_TRY(dt_file_make_parents(path, error));
    download->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (download->file < 0) {
        return fail_disk("create", path, error);
    }
    dt_status status = fill(download, error);
    if (status == DT_OK && (fsync(download->file) != 0 || rename(path, download->blob->path.text) != 0)) {
        status = fail_disk("finish", path, error);
    }
    if (status != DT_OK && download->n_held_bytes == 0) {
        unlink(path);
    }
    close(download->file);
    return status;
}

dt_status dt_hub_blob_fetch(dt_hub_client *client, const dt_hub_blob *blob, const dt_progress *progress,
                            dt_error *error)
{
    dt_status status;
    download_state download = {.client = client, .blob = blob, .progress = progress};
    int lock = -1;
    DT_CHECK(dt_path_format(&download.path, error, "%s.incomplete", blob->path.text));
    DT_CHECK(take_lock(&download, &lock, error));

    struct stat info;
    if (stat(blob->path.text, &info) != 0 || info.st_size != blob->n_bytes) {
        status = download_blob(&download, error);
    }
cleanup:
    if (lock >= 0) {
        close(lock);
    }
    return status;
}

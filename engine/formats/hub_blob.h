/* hub_blob.h: one file's bytes, downloaded into the cache. */
#ifndef DT_HUB_BLOB_H
#define DT_HUB_BLOB_H

#include "engine/base/progress.h"
#include "engine/formats/hub_client.h"

typedef struct {
    const char *label; /* for progress */
    const char *url;
    const char *sha256; /* in lower-case hex, or NULL when only the size is known */
    int64_t n_bytes;
    dt_path path, lock_path;
} dt_hub_blob;

/* Makes blob->path exist, waiting for any other process that is fetching it. The file appears only when it
 * is whole and verified; until then its bytes are in PATH.incomplete, where a later call resumes them. */
dt_status dt_hub_blob_fetch(dt_hub_client *client, const dt_hub_blob *blob, const dt_progress *progress,
                            dt_error *error);

#endif

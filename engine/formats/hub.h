/* hub.h: turns a model's name into a local path, downloading from Hugging Face when needed. */
#ifndef DT_HUB_H
#define DT_HUB_H

#include "engine/base/file.h"
#include "engine/base/progress.h"

/* What to fetch besides config.json and generation_config.json. */
typedef enum { DT_HUB_CONFIG = 0, DT_HUB_TOKENIZER = 1, DT_HUB_WEIGHTS = 2 } dt_hub_part;

/* An existing folder is returned as it is, and an existing file gives its folder, except that with
 * DT_HUB_CONFIG alone a .json file is returned as it is. Otherwise `name` is OWNER/MODEL[@REVISION] and the
 * result is its snapshot in the standard cache. `parts` is a union of dt_hub_part; `progress` may be NULL. */
dt_status dt_hub_resolve(const char *name, unsigned parts, const dt_progress *progress, dt_path *path,
                         dt_error *error);

#endif

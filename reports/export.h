/* export.h: a calibration's answer as another engine's configuration. */
#ifndef DT_EXPORT_H
#define DT_EXPORT_H

#include "optimizer/calibration.h"

typedef struct {
    const char *to;    /* "sglang" or "json" */
    int32_t batch;     /* 0 for all the run's: a schedule, or the one shape that is best over them */
    int32_t context;   /* 0 for the run's first; in "json", for all */
    float temperature; /* negative for the same */
    const char *path;  /* where the caller will write the config, for the launch command; NULL if nowhere */
} dt_export_options;

/* Starts zeroed. Free it after a failure too. */
typedef struct {
    dt_buffer config; /* the destination's own file */
    dt_buffer
        command; /* the shell command that launches it, quoted, with no newline; empty when there is none */
    json_t *summary; /* what `export --json` prints */
} dt_export;

/* An unknown destination is DT_ERR_USAGE. */
dt_status dt_export_check(const char *to, dt_error *error);

/* Solves again under the destination's limits. DT_ERR_MISSING when the run has no trace. */
dt_status dt_export_create(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                           dt_error *error);
void dt_export_free(dt_export *export);

#endif

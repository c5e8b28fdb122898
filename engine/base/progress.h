/* progress.h: how long work tells its caller where it stands. */
#ifndef DT_PROGRESS_H
#define DT_PROGRESS_H

/* `fraction` runs from 0 to 1 within a stage; 1 ends the stage. Calls may be frequent. */
typedef struct {
    void (*report)(void *context, const char *stage, double fraction);
    void *context;
} dt_progress;

/* `progress` may be NULL. */
static inline void dt_progress_report(const dt_progress *progress, const char *stage, double fraction)
{
    if (progress) {
        progress->report(progress->context, stage, fraction);
    }
}

#endif

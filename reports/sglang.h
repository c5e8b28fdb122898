/* sglang.h: SGLang's YAML configuration and launch command. */
#ifndef DT_SGLANG_H
#define DT_SGLANG_H

#include "reports/export.h"

/* The options' context and temperature must be given. Sets export->summary to the keys that are particular to
 * this destination, or to NULL when out of memory. */
dt_status dt_sglang_export(const dt_calibration *run, const dt_export_options *options, dt_export *export,
                           dt_error *error);

#endif

/* figures.h: the report's figures. */
#ifndef DT_FIGURES_H
#define DT_FIGURES_H

#include "reports/verdict.h"

/* Appends a <figure> for each that the run has data for. Those of one load show the verdict's; `verdict` is
 * NULL when the run has no solutions. */
dt_status dt_figures_draw(const dt_calibration *run, const dt_verdict *verdict, dt_buffer *html,
                          dt_error *error);

#endif

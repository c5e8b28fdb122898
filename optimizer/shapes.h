/* shapes.h: the exact rounds of every fixed shape on every traced prompt. */
#ifndef DT_SHAPES_H
#define DT_SHAPES_H

#include "profiler/trace.h"

typedef struct {
    int32_t n_rounds;
    int32_t n_catch_ups; /* rounds in which the draft had one more token to read than the root */
} dt_shape_count;

/* Shapes are numbered from 0 to n_numbers; only those with 2 ≤ total ≤ dt_shape_pool are real. */
typedef struct {
    dt_shape limits;
    int32_t n_numbers, n_prompts;
    dt_shape_count *counts;     /* [n_numbers, n_prompts] */
    double *rounds, *catch_ups; /* [n_numbers], over all prompts */
} dt_shape_table;

/* Free the table after a failure too. */
dt_status dt_shapes_replay(const dt_trace *trace, dt_shape_table *table, dt_error *error);
void dt_shapes_free(dt_shape_table *table);

static inline int32_t dt_shapes_number(const dt_shape_table *table, dt_shape shape)
{
    return ((shape.top_k - 1) * table->limits.depth + shape.depth - 1) * table->limits.total + shape.total -
           1;
}

#endif

/* plan.h: what calibration hands the engine: costs, acceptance and the best choice for each load. */
#ifndef DT_PLAN_H
#define DT_PLAN_H

#include "engine/decode/costs.h"

/* A trace holds every node of the widest frontier whose score reaches this, ln(1/64). */
#define DT_LOWEST_CUT_OFF (-4.1588831F)

typedef struct {
    int32_t batch, context;
    dt_shape shape;      /* the best fixed shape */
    bool dynamic;        /* whether the dynamic policy beats it */
    double speedup;      /* of the better of the two; sets the price of time */
    double max_round_ms; /* for a floor on each request's speed; 0 for none */
} dt_plan_entry;

/* The plan for one temperature. */
typedef struct {
    float temperature;
    bool shared_noise;
    dt_shape limits; /* of the trace */
    dt_confidence confidence;
    dt_costs costs;
    const dt_plan_entry *entries;
    int32_t n_entries;
} dt_plan;

#endif

/* rope.h: the cosines and sines of rotary position embedding. */
#ifndef DT_ROPE_H
#define DT_ROPE_H

#include "engine/formats/config.h"

/* Fills table[n_positions, head_dim]: in each row, head_dim / 2 cosines and then head_dim / 2 sines, all
 * times attention_factor. Element j of a head rotates with element j + head_dim / 2. */
void dt_rope_table(const dt_config *config, int32_t n_positions, float *table);

#endif

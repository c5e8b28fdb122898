/* reference.h: a slow back end in double precision that follows the words of backend.h. */
#ifndef DT_TEST_REFERENCE_H
#define DT_TEST_REFERENCE_H

#include "engine/backend/backend.h"

/* It has no state, so it is held by value and never destroyed. Its memory is the host's. */
dt_backend reference_backend(void);

#endif

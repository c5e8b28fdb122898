#include "engine/base/size.h"

#include <stdlib.h>
#include <string.h>

void *dt_array_create(int64_t count, size_t item_bytes)
{
    return count < 0 ? NULL : calloc((size_t)DT_MAX(count, 1), item_bytes);
}

bool dt_array_reserve(void *items_address, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity) {
        return true;
    }
    size_t grown = DT_MAX(count, dt_size_mul(DT_MAX(*capacity, 4), 2));
    size_t n_bytes = dt_size_mul(grown, item_bytes);
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = n_bytes > PTRDIFF_MAX ? NULL : realloc(items, n_bytes);
    if (!items) {
        return false;
    }
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}

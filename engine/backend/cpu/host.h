/* host.h: what the operating system says about this machine, and memory on huge pages. */
#ifndef DT_HOST_H
#define DT_HOST_H

#include <stddef.h>
#include <stdint.h>

void dt_host_processor_name(char *name, size_t n_bytes);

/* Physical cores that the process may run on, within its container's quota. */
int32_t dt_host_core_count(void);

/* Memory that can be taken without swapping, within the container's limit. */
size_t dt_host_free_bytes(void);

/* Zeroed, aligned to 64 bytes, and backed by memory only once touched. NULL on failure. */
void *dt_host_map(size_t n_bytes);

/* Takes NULL too. */
void dt_host_unmap(void *data);

#endif

#include "engine/backend/cpu/host.h"

#include "engine/base/size.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20, ALIGNMENT_BYTES = 64, LINE_BYTES = 256 };

/* Kept just before the data. */
typedef struct {
    void *start;
    size_t n_bytes;
} mapping;

/* What follows `key` on the first line that starts with it, or NULL. */
static const char *read_field(const char *path, const char *key, char line[LINE_BYTES])
{
    FILE *file = fopen(path, "re");
    const char *value = NULL;
    while (file && !value && fgets(line, LINE_BYTES, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            line[strcspn(line, "\n")] = '\0';
            value = line + strlen(key) + strspn(line + strlen(key), " \t:");
        }
    }
    if (file) {
        fclose(file);
    }
    return value;
}

static double read_number(const char *path, const char *key, double otherwise)
{
    char line[LINE_BYTES];
    const char *text = read_field(path, key, line);
    return text && *text >= '0' && *text <= '9' ? strtod(text, NULL) : otherwise;
}

void dt_host_processor_name(char *name, size_t n_bytes)
{
    char line[LINE_BYTES];
    const char *model = read_field("/proc/cpuinfo", "model name", line);
    /* Virtual machines give one name to several generations. */
    snprintf(name, n_bytes, "%s (family %.0f, model %.0f)", model ? model : "CPU",
             read_number("/proc/cpuinfo", "cpu family", 0), read_number("/proc/cpuinfo", "model\t", 0));
}

int32_t dt_host_core_count(void)
{
    cpu_set_t allowed;
    cpu_set_t cores;
    CPU_ZERO(&cores);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return 1;
    }
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            char path[LINE_BYTES];
            snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
            CPU_SET((size_t)read_number(path, "", (double)cpu), &cores);
        }
    }
    double n_cores = CPU_COUNT(&cores);
    char line[LINE_BYTES];
    const char *limit = read_field("/sys/fs/cgroup/cpu.max", "", line);
    char *period = NULL;
    double quota = limit ? strtod(limit, &period) : 0;
    if (quota > 0) {
        n_cores = fmin(n_cores, floor(quota / strtod(period, NULL)));
    }
    return (int32_t)fmax(n_cores, 1);
}

size_t dt_host_free_bytes(void)
{
    double available = read_number("/proc/meminfo", "MemAvailable", 0x1p40) * 1024;
    double limit = read_number("/sys/fs/cgroup/memory.max", "", INFINITY);
    double used = read_number("/sys/fs/cgroup/memory.stat", "anon ", 0);
    return (size_t)fmax(fmin(available, limit - used), 0);
}

void *dt_host_map(size_t n_bytes)
{
    if (n_bytes > PTRDIFF_MAX) {
        return NULL;
    }
    size_t alignment = n_bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : ALIGNMENT_BYTES;
    mapping whole = {.n_bytes = n_bytes + alignment};
    whole.start = mmap(NULL, whole.n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (whole.start == MAP_FAILED) {
        return NULL;
    }
    char *data = (char *)whole.start + (alignment - (uintptr_t)whole.start % alignment);
    if (alignment == HUGE_PAGE_BYTES) {
        madvise(data, n_bytes, MADV_HUGEPAGE);
    }
    memcpy(data - sizeof whole, &whole, sizeof whole);
    return data;
}

void dt_host_unmap(void *data)
{
    if (data) {
        mapping whole;
        memcpy(&whole, (char *)data - sizeof whole, sizeof whole);
        munmap(whole.start, whole.n_bytes);
    }
}

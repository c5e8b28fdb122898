/* probe_hub NAME PARTS: prints the path that a model resolves to. Progress and failure go to standard error,
 * and the exit status is the dt_status. */
#include "engine/formats/hub.h"

#include <stdio.h>
#include <stdlib.h>

static void print_progress(void *context, const char *stage, double fraction)
{
    fprintf(context, "progress %.3f %s\n", fraction, stage);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        return DT_ERR_USAGE;
    }
    dt_progress progress = {print_progress, stderr};
    dt_path path;
    dt_error error;
    dt_status status =
        dt_hub_resolve(argv[1], (unsigned)strtoul(argv[2], NULL, 10), &progress, &path, &error);
    fprintf(status == DT_OK ? stdout : stderr, "%s\n", status == DT_OK ? path.text : error.message);
    return (int)status;
}

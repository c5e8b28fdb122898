/* program.h: the main function of a benchmark that takes draftune's own options. */
#ifndef DT_BENCH_PROGRAM_H
#define DT_BENCH_PROGRAM_H

#include "cli/options.h"
#include "cli/terminal.h"

static inline int dt_bench_main(const dt_command *command, int n_arguments, char **arguments)
{
    dt_error error;
    dt_status status = dt_command_run(command, n_arguments - 1, arguments + 1, &error);
    if (status != DT_OK) {
        dt_note("%s", error.message);
    }
    return status != DT_OK;
}

#endif

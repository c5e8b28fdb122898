/* probe_prompts [FILE | --text TEXT]: prints those conversations, or the built-in ones, as JSON. */
#include "profiler/prompts.h"

int main(int argc, char **argv)
{
    dt_error error;
    json_t *conversations;
    dt_status status = argc == 1   ? dt_prompts_builtin(&conversations, &error)
                       : argc == 2 ? dt_prompts_load(argv[1], &conversations, &error)
                                   : dt_prompts_from_text(argv[2], &conversations, &error);
    if (status != DT_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    json_dumpf(conversations, stdout, 0);
    json_decref(conversations);
    return 0;
}

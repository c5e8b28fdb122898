dt_library(dt_optimizer optimizer dt_profiler)

add_subdirectory(cpu)
dt_library(dt_backend engine/backend dt_cpu dt_base)

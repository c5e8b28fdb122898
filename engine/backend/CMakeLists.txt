add_subdirectory(cpu)
add_subdirectory(cuda)
dt_library(dt_backend engine/backend dt_cpu dt_cuda dt_base)

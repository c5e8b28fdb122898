add_library(dt_cpu STATIC cpu.c host.c matrix.c operators.c pool.c)
target_link_libraries(dt_cpu PUBLIC dt_base Threads::Threads)

# Compiles the one kernel source for an instruction set. Without trapping maths, branches become selects and
# loops vectorise; no result changes.
function(dt_cpu_kernels name)
    add_library(dt_cpu_${name} OBJECT kernels/attention.c kernels/choice.c kernels/linear.c kernels/table.c
                                      kernels/tile.c)
    target_compile_definitions(dt_cpu_${name} PRIVATE DT_ISA=${name})
    target_compile_options(dt_cpu_${name} PRIVATE -O3 -fno-trapping-math ${ARGN})
    target_sources(dt_cpu PRIVATE $<TARGET_OBJECTS:dt_cpu_${name}>)
endfunction()

dt_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
    dt_cpu_kernels(avx2 ${avx2})
    dt_cpu_kernels(avx512 ${avx512})
    dt_cpu_kernels(avx512bf16 ${avx512} -mavx512bf16)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c model/*.c draft/*.c decode/*.c)
add_library(dt_engine STATIC ${sources})
target_link_libraries(dt_engine PUBLIC dt_backend dt_formats dt_text PkgConfig::UTF8PROC)

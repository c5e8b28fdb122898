pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
dt_library(dt_formats engine/formats dt_base CURL::libcurl PkgConfig::NETTLE)

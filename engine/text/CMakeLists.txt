dt_library(dt_text engine/text dt_base PkgConfig::PCRE2 PkgConfig::UTF8PROC)

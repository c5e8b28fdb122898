dt_library(dt_db db dt_optimizer SQLite::SQLite3)

dt_library(dt_reports reports dt_optimizer)

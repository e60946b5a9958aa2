target_sources(fmha_job PRIVATE search.cpp table.cpp)

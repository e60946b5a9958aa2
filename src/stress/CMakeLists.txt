target_sources(fmha_job PRIVATE examine.cpp problems.cpp subjects.cpp)

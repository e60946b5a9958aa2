add_library(fmha_problem STATIC flags.cpp mask_text.cpp text.cpp validity.cpp work.cpp)
target_include_directories(fmha_problem PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fmha_problem PRIVATE fmt::fmt-header-only)

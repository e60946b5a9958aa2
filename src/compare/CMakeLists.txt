target_sources(fmha_job PRIVATE
  cases.cpp comparison.cpp noise.cpp ratios.cpp rerun.cpp sides.cpp student.cpp text.cpp)
target_link_libraries(fmha_job PRIVATE fmha_markup Eigen3::Eigen)

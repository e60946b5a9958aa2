foreach(subject judge preset tidy_commands)
  add_test(NAME Build.${subject} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py)
  set_tests_properties(Build.${subject} PROPERTIES LABELS unit)
endforeach()

add_test(NAME Build.board
  COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/board_test.py $<TARGET_FILE:fmha_bench>)
set_tests_properties(Build.board PROPERTIES LABELS unit)

add_test(NAME Build.architectures
  COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/architectures_test.py ${CMAKE_COMMAND})
set_tests_properties(Build.architectures PROPERTIES LABELS unit)

if(FMHA_FIRST_USE)
  add_executable(fmha_first_use_tests first_use_test.cpp)
  target_link_libraries(fmha_first_use_tests PRIVATE fmha_features fmha_kernels GTest::gmock_main)
  gtest_discover_tests(fmha_first_use_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
endif()

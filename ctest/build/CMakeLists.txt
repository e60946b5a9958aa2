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

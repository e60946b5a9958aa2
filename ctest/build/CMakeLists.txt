foreach(subject judge preset)
  add_test(NAME Build.${subject} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py)
  set_tests_properties(Build.${subject} PROPERTIES LABELS unit)
endforeach()

add_test(NAME Layers.includes COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/includes_test.py)
set_tests_properties(Layers.includes PROPERTIES LABELS unit)

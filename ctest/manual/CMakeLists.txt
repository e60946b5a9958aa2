add_test(NAME Manual.pages COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/pages_test.py)
set_tests_properties(Manual.pages PROPERTIES LABELS unit)

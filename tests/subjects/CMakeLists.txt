# The wrong variants of the example subjects, and the tests that run `vmmref check` on them all.
find_package(Python3 REQUIRED COMPONENTS Interpreter)

function(vmmref_wrong_subject family example standin)
  set(source ${PROJECT_SOURCE_DIR}/examples/subjects/${example}.cpp)
  add_custom_command(OUTPUT wrong_${family}.cpp DEPENDS ${source} variants.py
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/variants.py ${source}
            wrong_${family}.cpp VERBATIM)
  vmmref_subject(wrong_${family} wrong_${family}.cpp ${standin})
endfunction()

vmmref_wrong_subject(caching caching cudart13)
vmmref_wrong_subject(compacting compacting cuda)
vmmref_wrong_subject(listing compacting cuda)
vmmref_wrong_subject(stack stack cuda)

foreach(suite correct wrong)
  add_test(NAME subjects.${suite} COMMAND Python3::Interpreter -B -m unittest test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(environment VMMREF=$<TARGET_FILE:vmmref> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli
                  VMMREF_SUBJECTS=${PROJECT_BINARY_DIR}/examples/subjects)
  set_tests_properties(subjects.${suite} PROPERTIES LABELS subjects ENVIRONMENT "${environment}")
endforeach()

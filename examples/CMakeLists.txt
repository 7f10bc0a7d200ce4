add_executable(conv_update conv_update.c)
target_link_libraries(conv_update PRIVATE voxgrad)

add_executable(segment_q4k segment_q4k.c)
target_link_libraries(segment_q4k PRIVATE voxgrad)

add_executable(registration registration.c)
target_link_libraries(registration PRIVATE voxgrad)

if(TARGET voxgrad_mpi)
  add_executable(train_mpi mpi/train.c)
  target_link_libraries(train_mpi PRIVATE voxgrad_mpi)
endif()

file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
add_library(examples_common STATIC ${common_sources})
target_include_directories(examples_common PUBLIC common)
target_link_libraries(examples_common PUBLIC cli_program)

foreach(example train_unet finetune_q4k classify)
  file(GLOB example_sources CONFIGURE_DEPENDS ${example}/*.c)
  add_executable(${example} ${example_sources})
  target_link_libraries(${example} PRIVATE examples_common)
endforeach()

add_executable(finetune_onnx finetune_onnx.c)
target_link_libraries(finetune_onnx PRIVATE examples_common)

voxgrad_add_gradcheck(gradcheck_suite SOURCES gradcheck_suite.c PRECISIONS f32 mixed)
if(VOXGRAD_TESTS)
  add_test(NAME gradcheck_suite_names_a_mistake COMMAND gradcheck_suite --wrong)
  set_tests_properties(gradcheck_suite_names_a_mistake PROPERTIES PASS_REGULAR_EXPRESSION
    "not ok 1 .*not ok 2 .*snake \\(op 2 of 3\\).*\nok 3")
endif()

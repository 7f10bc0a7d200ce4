add_executable(vg-parity parity.c ../../support/conv_problems.c ../../support/difference.c)
target_include_directories(vg-parity PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-parity PRIVATE voxgrad m)

if(NOT VOXGRAD_TESTS)
  return()
endif()

add_executable(test_cuda test_cuda.c)
target_link_libraries(test_cuda PRIVATE test_support)
set_target_properties(test_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# A test under the stand-in driver fails if it cannot open the device, or launches no kernel.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runs.bzl)
file(STRINGS runs.bzl runs REGEX "^ +\"")
foreach(run ${runs})
  string(REGEX MATCHALL "[^ \":,]+" command "${run}")
  list(POP_FRONT command name)
  set(variables ${command})
  list(FILTER variables INCLUDE REGEX "^[A-Z_]+=")
  list(FILTER command EXCLUDE REGEX "^[A-Z_]+=")
  if(NVRTC_LIBRARY OR NOT "VOXGRAD_CUDA_NVRTC=1" IN_LIST variables)
    add_test(NAME ${name} COMMAND ${command})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/stand-in;VOXGRAD_DEVICE=cuda;STAND_IN_REQUIRE_LAUNCH=1;${variables}")
  endif()
endforeach()

add_test(NAME ptx_matches_its_source COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx sources)
add_test(NAME ptx_assembles COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx assemble $<TARGET_FILE:vg-bench>)
set_tests_properties(ptx_assembles PROPERTIES SKIP_RETURN_CODE 77)

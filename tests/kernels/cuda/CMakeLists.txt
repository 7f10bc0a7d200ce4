add_executable(vg-parity parity.c ../../support/conv_problems.c ../../support/difference.c)
target_include_directories(vg-parity PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-parity PRIVATE voxgrad m)

add_executable(vg-mma-parity mma_parity.c ../../support/conv_problems.c ../../support/difference.c)
target_include_directories(vg-mma-parity PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-mma-parity PRIVATE voxgrad m)

if(NOT VOXGRAD_TESTS)
  return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
target_link_options(test_cuda_head PRIVATE -Wl,--wrap=vg_pool_take)

set(VOXGRAD_TEST_KERNELS ${PROJECT_BINARY_DIR}/kernel-cache CACHE PATH "Where tests keep compiled GPU kernels")

# A test under the stand-in driver fails if it cannot open the device, or launches no kernel.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runs.bzl)
file(STRINGS runs.bzl runs REGEX "^ +\"")
foreach(run ${runs})
  string(REGEX MATCHALL "[^ \":,]+" command "${run}")
  list(POP_FRONT command name)
  set(variables ${command})
  list(FILTER variables INCLUDE REGEX "^[A-Z_]+=")
  list(FILTER command EXCLUDE REGEX "^[A-Z_]+=")
  if("VOXGRAD_CUDA_NVRTC=1" IN_LIST variables) # compiling takes most of their time, and many kernels recur
    list(APPEND variables VOXGRAD_CUDA_CACHE=${VOXGRAD_TEST_KERNELS})
  endif()
  if(NVRTC_LIBRARY OR NOT "VOXGRAD_CUDA_NVRTC=1" IN_LIST variables)
    add_test(NAME ${name} COMMAND ${command})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/stand-in;VOXGRAD_CUDA_PATH=;VOXGRAD_DEVICE=cuda;STAND_IN_REQUIRE_LAUNCH=1;VOXGRAD_CUDA_SELF_TEST=0;${variables}")
  else()
    add_skipped_test(${name} NVRTC)
  endif()
endforeach()

add_test(NAME cuda_gpu_check COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-gpu-check $<TARGET_FILE_DIR:vg-bench>)
set_tests_properties(cuda_gpu_check PROPERTIES ENVIRONMENT
  "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/stand-in;VOXGRAD_CUDA_PATH=;VOXGRAD_DEVICE=cuda;VOXGRAD_CUDA_NVRTC=0")

add_test(NAME ptx_matches_its_source COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx sources)
add_test(NAME ptx_hash_ignores_only_layout COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx hash)
add_test(NAME ptx_assembles COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx assemble $<TARGET_FILE:vg-bench>)
set_tests_properties(ptx_assembles PROPERTIES SKIP_RETURN_CODE 77)

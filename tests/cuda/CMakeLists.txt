add_executable(vg-parity parity.c ../conv_problems.c ../difference.c)
target_include_directories(vg-parity PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-parity PRIVATE voxgrad m)

if(NOT VOXGRAD_TESTS)
  return()
endif()

add_executable(test_cuda test_cuda.c)
target_link_libraries(test_cuda PRIVATE test_support)
set_target_properties(test_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# A test under the stand-in driver fails if it cannot open the device, or launches no kernel.
function(add_stand_in_test name variables)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/stand-in;VOXGRAD_DEVICE=cuda;STAND_IN_REQUIRE_LAUNCH=1;${variables}")
endfunction()

# Without the pool, the stand-in sees the bounds of every buffer.
set(generic "VOXGRAD_CUDA_NVRTC=0;VOXGRAD_CUDA_POOL=0")
add_stand_in_test(test_cuda "" test_cuda)
add_stand_in_test(cuda_parity "${generic}" vg-parity 120 400000 4 8)
add_stand_in_test(cuda_ops "${generic}" test_ops)
add_stand_in_test(cuda_modules "${generic}" test_modules)
add_stand_in_test(cuda_wrap "${generic}" test_wrap)
add_stand_in_test(cuda_autograd "VOXGRAD_CUDA_NVRTC=0" test_autograd)
add_stand_in_test(cuda_conv "VOXGRAD_CUDA_NVRTC=0" test_conv)
add_stand_in_test(cuda_every_op "${generic}" test_every_op)
add_stand_in_test(cuda_q4k "${generic}" test_q4k)
add_stand_in_test(cuda_optimizers "${generic}" test_optimizers)
add_stand_in_test(cuda_finetune "${generic}" test_finetune)
add_stand_in_test(cuda_verify "VOXGRAD_CUDA_NVRTC=0;VOXGRAD_VERIFY=1" vg-parity 8 100000 2 8)
if(NVRTC_LIBRARY)
  add_stand_in_test(cuda_parity_specialised "VOXGRAD_CUDA_NVRTC=1;VOXGRAD_CUDA_POOL=0" vg-parity 16 400000 2 8)
endif()

add_test(NAME ptx_matches_its_source COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx sources)
add_test(NAME ptx_assembles COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-ptx assemble $<TARGET_FILE:vg-bench>)
set_tests_properties(ptx_assembles PROPERTIES SKIP_RETURN_CODE 77)

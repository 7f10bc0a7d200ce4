# peers/ is left out: bench/compare builds it, so that voxgrad itself never needs oneDNN.
add_executable(vg-bench main.c conv.c step.c gemv.c gpu.c grid.c losses.c onnx.c ptx.c unet.c measure.c parse.c shapes.c)
target_include_directories(vg-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-bench PRIVATE voxgrad m)

add_executable(vg-balance balance/main.c unet.c parse.c)
target_include_directories(vg-balance PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-balance PRIVATE voxgrad_static)
target_link_options(vg-balance PRIVATE -Wl,--wrap=vg_run,--wrap=vg_threads_run)

if(VOXGRAD_CUDA)
  add_executable(vg-gpu-cost gpu_cost/main.c unet.c measure.c parse.c)
  target_link_libraries(vg-gpu-cost PRIVATE voxgrad_static stand_in_cuda)
  add_dependencies(vg-gpu-cost stand_in_cublas)
  # An RPATH, unlike a RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
  target_link_options(vg-gpu-cost PRIVATE -Wl,--wrap=vg_profile_add,--disable-new-dtags)
  set_target_properties(vg-gpu-cost PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
  if(VOXGRAD_TESTS)
    add_test(NAME vg_gpu_cost COMMAND vg-gpu-cost 8 2 1 16x16x16)
    set_tests_properties(vg_gpu_cost PROPERTIES ENVIRONMENT "VOXGRAD_PRECISION=f32;VOXGRAD_CUDA_NVRTC=0"
      PASS_REGULAR_EXPRESSION "^[1-9][0-9]+ 0\\.0[1-9][0-9] [0-9.]+ 0\\.0000\n$")
  endif()
endif()

if(TARGET voxgrad_mpi)
  add_executable(vg-ranks ranks/main.c unet.c parse.c)
  target_include_directories(vg-ranks PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(vg-ranks PRIVATE voxgrad_mpi)
endif()

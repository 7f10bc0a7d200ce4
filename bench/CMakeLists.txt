# peers/ is left out: bench/compare builds it, so that voxgrad itself never needs oneDNN.
add_executable(vg-bench main.c conv.c step.c gemv.c losses.c ptx.c unet.c measure.c parse.c shapes.c)
target_include_directories(vg-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-bench PRIVATE voxgrad m)

add_executable(vg-cases main.c case.c check.c ops.c)
target_include_directories(vg-cases PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(vg-cases PRIVATE voxgrad m)

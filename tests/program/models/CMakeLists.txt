add_executable(vg-models main.c)
target_link_libraries(vg-models PRIVATE voxgrad m)

cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES C)

find_package(voxgrad 1.0 REQUIRED)
add_executable(train train.c)
target_link_libraries(train PRIVATE voxgrad::voxgrad)
add_executable(train_static train.c)
target_link_libraries(train_static PRIVATE voxgrad::static)

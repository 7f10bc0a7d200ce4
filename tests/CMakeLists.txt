find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Stands for a test that needs something which this machine lacks, so that the run reports a skip.
function(add_skipped_test name lacking)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "[  SKIPPED ] ${name}: needs ${lacking}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endfunction()

# The static library, because some tests reach below the public interface.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(test_support PUBLIC voxgrad_static PkgConfig::CMOCKA ${system_libraries})

# The folders mirror the source. Deeper ones, whose programs need more than one file, have lists of their own.
file(GLOB test_sources CONFIGURE_DEPENDS */test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_link_options(test_tape_out_of_memory PRIVATE -Wl,--wrap=vg_pool_take)
set_tests_properties(test_huge PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)

add_test(NAME includes_point_down_the_layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/os/check-layers includes)
add_test(NAME only_os_uses_posix COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/os/check-layers posix $<TARGET_FILE:voxgrad>)
set_tests_properties(only_os_uses_posix PROPERTIES SKIP_RETURN_CODE 77)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME man_page_and_completion COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cli/check-shell-help $<TARGET_FILE:voxgrad_command>)
endif()

enable_language(CXX)
add_executable(test_from_cpp compat/test_from_cpp.cpp)
target_link_libraries(test_from_cpp PRIVATE voxgrad)
target_compile_options(test_from_cpp PRIVATE -pedantic)
set_target_properties(test_from_cpp PROPERTIES CXX_STANDARD 17 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME test_from_cpp COMMAND test_from_cpp)
add_executable(test_cpp_header compat/test_cpp_header.cpp)
target_link_libraries(test_cpp_header PRIVATE voxgrad PkgConfig::CMOCKA)
target_compile_options(test_cpp_header PRIVATE -pedantic -O0) # optimising it takes far longer than running it
set_target_properties(test_cpp_header PROPERTIES CXX_STANDARD 20 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME test_cpp_header COMMAND test_cpp_header)

add_subdirectory(nn/replica)
add_subdirectory(robustness/faults)
add_subdirectory(compat/frozen)
add_subdirectory(robustness/fuzz)

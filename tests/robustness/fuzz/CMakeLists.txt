# Linking the fuzzers needs Clang (fuzzers.cmake), but any compiler can check their sources.
file(GLOB fuzz_sources CONFIGURE_DEPENDS *.c)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(fuzz_sources PRIVATE test_support)

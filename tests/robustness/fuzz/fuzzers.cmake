# The build for ./run fuzz. It is included from the top folder, because only that can set the flags of the
# library's files.

# Coverage of the kernels' loops would slow every run and tell the fuzzer nothing.
set(guiding ${sources})
list(FILTER guiding EXCLUDE REGEX "^kernels/|^core/(holes|pool|tensor/random|types/convert|types/q4k_quantize)\\.c")
set_property(SOURCE ${guiding} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

# Inlined and unrolled, the vector kernels take minutes to compile, and the fuzzers' tensors are tiny. They choose
# the portable kernels, so the others need only link.
add_variant_flags("" -O0 -Dalways_inline=unused)
add_variant_flags(avx -g0 -fno-sanitize=all)

# The sanitizers' runtime is linked into programs only.
set_target_properties(voxgrad PROPERTIES EXCLUDE_FROM_ALL ON)

add_library(fuzz_harness OBJECT tests/robustness/fuzz/harness.c)
target_include_directories(fuzz_harness PUBLIC .)
target_link_libraries(fuzz_harness PUBLIC voxgrad_static)

file(GLOB fuzzers CONFIGURE_DEPENDS tests/robustness/fuzz/fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_harness)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_options(fuzz_gguf PRIVATE -Wl,--wrap=mmap64,--wrap=munmap)

target_sources(fuzz_command PRIVATE cli/arguments.c cli/curves.c cli/model_flags.c cli/program.c cli/run_log.c
  cli/reading_flags.c cli/target_flags.c cli/train_settings.c)
target_compile_options(fuzz_command PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(fuzz_command PRIVATE -Wl,--wrap=exit)

# The build type Sanitize, of ./run sanitize and ./run races. Instrumented code takes several times as long to
# compile, so only the loops that the tests spend their time in are fully optimised, and line tables are all the
# debugging information. Reports still name files and lines.

string(APPEND CMAKE_C_FLAGS " -O1 -g1")
set(loops ${sources})
list(FILTER loops INCLUDE REGEX "^(core|data|metrics|kernels/(cpu|reference|shared|debug))/")
set_property(SOURCE ${loops} APPEND PROPERTY COMPILE_OPTIONS -O2)

# Kernels that this CPU cannot run need only link.
include(CheckCSourceRuns)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_CROSSCOMPILING AND NOT VOXGRAD_EMULATE_AVX512)
  check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx512f\"); }" VOXGRAD_RUNS_AVX512)
  if(NOT VOXGRAD_RUNS_AVX512)
    add_variant_flags(avx512 -O0 -Dalways_inline=unused)
  endif()
endif()

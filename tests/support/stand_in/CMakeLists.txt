# The stand-in driver, cuBLAS and NCCL: see docs/internals/stand-in.md. They get a folder of their own, so that nothing finds them
# by accident.
set(stand_in_directory ${PROJECT_BINARY_DIR}/stand-in)
set(interpreter access.c arithmetic.c async_copy.c checks.c execute.c matrix.c short_floats.c transactions.c)
add_library(stand_in_cuda SHARED ${interpreter} decode.c graphs.c memory.c mnemonics.c modules.c program.c state.c
  streams.c symbols.c tokens.c traffic.c)
add_library(stand_in_cublas SHARED cublas.c)
add_library(stand_in_nccl SHARED nccl.c)
target_link_libraries(stand_in_cuda PRIVATE Threads::Threads m)
target_link_libraries(stand_in_cublas PRIVATE stand_in_cuda)
target_link_libraries(stand_in_nccl PRIVATE stand_in_cuda)
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
set_target_properties(stand_in_cublas PROPERTIES OUTPUT_NAME cublas SUFFIX .so.13 BUILD_RPATH_USE_ORIGIN ON)
set_target_properties(stand_in_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2 BUILD_RPATH_USE_ORIGIN ON)

include(CheckCSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_c_source_runs("int main(void) { return !(__builtin_cpu_supports(\"avx2\") && __builtin_cpu_supports(\"fma\")); }"
    STAND_IN_HAS_AVX2)
endif()
foreach(library stand_in_cuda stand_in_cublas stand_in_nccl)
  target_include_directories(${library} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${library} PRIVATE -O2 -fno-strict-aliasing $<$<BOOL:${STAND_IN_HAS_AVX2}>:-mavx2 -mfma>)
  target_link_options(${library} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${stand_in_directory})
endforeach()
# These check every access themselves, and would be many times slower under the sanitizers.
set_source_files_properties(${interpreter} cublas.c PROPERTIES COMPILE_OPTIONS
  "-O3;-fno-trapping-math;-fno-sanitize=all")

if(NOT VOXGRAD_TESTS)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_path(CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
find_library(NVRTC_LIBRARY nvrtc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES lib64 lib)

foreach(name test_stand_in test_stand_in_compiled test_tensor_cores test_witness test_stand_in_graphs)
  add_executable(${name} ${name}.c fixture.c)
  target_link_libraries(${name} PRIVATE stand_in_cuda stand_in_cublas PkgConfig::CMOCKA ${CMAKE_DL_LIBS} m)
  # An RPATH, unlike a RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
add_test(NAME test_stand_in COMMAND test_stand_in)
add_test(NAME test_stand_in_graphs COMMAND test_stand_in_graphs)
add_test(NAME test_stand_in_tensor_cores COMMAND test_tensor_cores)
if(NVRTC_LIBRARY)
  add_test(NAME test_stand_in_compiled COMMAND test_stand_in_compiled ${NVRTC_LIBRARY}
    ${CMAKE_CURRENT_SOURCE_DIR}/samples.cu)
else()
  add_skipped_test(test_stand_in_compiled NVRTC)
endif()

if(CUDA_HEADERS AND EXISTS ${CUDA_HEADERS}/cublas_api.h)
  enable_language(CXX)
  add_library(check_declarations OBJECT check_declarations.cpp)
  target_include_directories(check_declarations PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(check_declarations SYSTEM PRIVATE ${CUDA_HEADERS})
  set_target_properties(check_declarations PROPERTIES CXX_STANDARD 17)
else()
  add_skipped_test(check_declarations "the headers of CUDA and cuBLAS")
endif()

# The targets voxgrad::voxgrad, which is shared, and voxgrad::static.

# Adds the C files that match the patterns. An optional part of the library is a whole folder.
set(sources "")
macro(add_sources how)
  file(${how} found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
  list(APPEND sources ${found})
endmacro()

add_sources(GLOB kernels/*.c kernels/cpu/*.c kernels/cpu/variants/*.c nn/*.c)
add_sources(GLOB_RECURSE os/*.c core/*.c kernels/shared/*.c kernels/fusion/*.c kernels/debug/*.c
  kernels/cpu/conv/*.c
  kernels/cpu/matmul/*.c kernels/cpu/move/*.c graph/*.c ops/*.c metrics/*.c
  nn/layers/*.c nn/models/*.c nn/optim/*.c nn/finetune/*.c nn/replica/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_sources(GLOB kernels/cpu/variants/x86_64/*.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_sources(GLOB kernels/cpu/variants/aarch64/*.c)
endif()

# A back end that is left out has a few lines in kernels/absent/ in its place.
foreach(back_end cuda reference)
  string(TOUPPER VOXGRAD_${back_end} option)
  if(${option})
    add_sources(GLOB_RECURSE kernels/${back_end}/*.c)
  else()
    list(APPEND sources kernels/absent/${back_end}.c)
  endif()
endforeach()

find_package(Threads REQUIRED)
set(system_libraries Threads::Threads m)
set(system_library_names pthread m) # for users of the installed static library
if(VOXGRAD_CUDA OR VOXGRAD_REFERENCE)
  list(APPEND system_libraries ${CMAKE_DL_LIBS})
  list(APPEND system_library_names ${CMAKE_DL_LIBS})
else()
  list(REMOVE_ITEM sources os/shared_libraries.c) # nothing calls it, and before glibc 2.34 it needs libdl
endif()
if(VOXGRAD_FORMATS)
  find_package(ZLIB REQUIRED)
  find_path(VOXGRAD_JANSSON_HEADERS jansson.h)
  find_library(VOXGRAD_JANSSON_LIBRARY jansson)
  if(NOT VOXGRAD_JANSSON_HEADERS OR NOT VOXGRAD_JANSSON_LIBRARY)
    message(FATAL_ERROR "voxgrad's file formats need Jansson (libjansson-dev); or set VOXGRAD_FORMATS=OFF")
  endif()
  add_library(voxgrad_jansson INTERFACE)
  target_include_directories(voxgrad_jansson SYSTEM INTERFACE ${VOXGRAD_JANSSON_HEADERS})
  target_link_libraries(voxgrad_jansson INTERFACE ${VOXGRAD_JANSSON_LIBRARY})
  find_path(VOXGRAD_ISAL_HEADERS isa-l/igzip_lib.h)
  find_library(VOXGRAD_ISAL_LIBRARY isal)
  if(NOT VOXGRAD_ISAL_HEADERS OR NOT VOXGRAD_ISAL_LIBRARY)
    message(FATAL_ERROR "voxgrad's file formats need ISA-L (libisal-dev); or set VOXGRAD_FORMATS=OFF")
  endif()
  add_library(voxgrad_isal INTERFACE)
  target_include_directories(voxgrad_isal SYSTEM INTERFACE ${VOXGRAD_ISAL_HEADERS})
  target_link_libraries(voxgrad_isal INTERFACE ${VOXGRAD_ISAL_LIBRARY})
  list(PREPEND system_libraries voxgrad_isal ZLIB::ZLIB voxgrad_jansson)
  list(PREPEND system_library_names isal z jansson)
  add_sources(GLOB_RECURSE io/*.c program/*.c nn/files/*.c nn/onnx/*.c data/*.c segment/*.c)
endif()

# Gives the kernel variants whose names start with `prefix` further flags.
function(add_variant_flags prefix)
  file(GLOB_RECURSE variants kernels/cpu/variants/${prefix}*.c)
  set_property(SOURCE ${variants} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()

if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  add_variant_flags(neon -fno-schedule-insns) # or GCC moves loads up until the sums spill
endif()
# Tracking the variables of unrolled code would triple the time that it takes to compile with a sanitizer.
if(VOXGRAD_SANITIZE)
  add_variant_flags("" -g1)
endif()
if(VOXGRAD_SANITIZE MATCHES address)
  add_variant_flags("" -fno-sanitize-address-use-after-scope)
endif()
add_variant_flags(neon_q4k -march=armv8.2-a+dotprod)
add_variant_flags(avx2 -mavx2 -mfma)
if(VOXGRAD_EMULATE_AVX512)
  add_compile_definitions(VG_EMULATE_AVX512)
  add_variant_flags(avx512 -Wno-psabi)
else()
  add_variant_flags(avx512 -mavx512f -mfma)
  add_variant_flags(avx512_int16 -mavx512bw -mavx512vnni)
  add_variant_flags(avx512_q4k -mavx512bw -mavx512vnni)
endif()

file(GLOB embedded CONFIGURE_DEPENDS kernels/cuda/device/* kernels/cuda/packed/device/* kernels/cuda/generated/*
  core/backend/map_functions.h kernels/shared/index_tables.h)
set_source_files_properties(kernels/cuda/driver/embedded.c PROPERTIES OBJECT_DEPENDS "${embedded}"
  COMPILE_DEFINITIONS VG_SOURCE_DIR="${PROJECT_SOURCE_DIR}/"
  COMPILE_OPTIONS -fno-lto) # the link-time optimiser does not see what the assembler defines

add_library(voxgrad_objects OBJECT ${sources})
target_include_directories(voxgrad_objects BEFORE PRIVATE include .)
target_link_libraries(voxgrad_objects PRIVATE ${system_libraries})

add_library(voxgrad SHARED $<TARGET_OBJECTS:voxgrad_objects>)
set_target_properties(voxgrad PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(voxgrad PRIVATE ${system_libraries})

add_library(voxgrad_static STATIC $<TARGET_OBJECTS:voxgrad_objects>)
set_target_properties(voxgrad_static PROPERTIES OUTPUT_NAME voxgrad EXPORT_NAME static)
target_link_libraries(voxgrad_static INTERFACE
  "$<BUILD_INTERFACE:${system_libraries}>" "$<INSTALL_INTERFACE:${system_library_names}>")

foreach(library voxgrad voxgrad_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
add_library(voxgrad::voxgrad ALIAS voxgrad)
add_library(voxgrad::static ALIAS voxgrad_static)

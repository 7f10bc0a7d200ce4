// Compiles only if voxgrad keeps its private headers and its flags to itself.
#include <voxgrad/voxgrad.h>

#ifndef __clang_analyzer__ // clang-tidy reads this file with voxgrad's own flags
#if __has_include("core/context.h")
#error "voxgrad's private headers have leaked"
#endif
#if defined(_GNU_SOURCE) || defined(__STRICT_ANSI__) || defined(__OPTIMIZE__)
#error "voxgrad's flags have leaked"
#endif
#endif

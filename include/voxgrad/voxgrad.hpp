// voxgrad for C++17 and later: owning handles, operators on tensors, and lambdas as callbacks. It needs only
// the C library, whose functions take these handles as they are.
//
// Errors stay on the context as in C, until vg::check throws them. What cannot pass a failure on throws at
// once: a handle's constructor, vg::item, vg::read, vg::predict and vg::survey.
#ifndef VOXGRAD_HPP
#define VOXGRAD_HPP

#include "voxgrad/cpp/callbacks.hpp"
#include "voxgrad/cpp/handles.hpp"
#include "voxgrad/cpp/tensors.hpp"

// In C++, -Wextra reports each field that `{.padding = {1, 1, 1}}` leaves out, though leaving fields out is how
// options take their defaults. A compiler cannot be told so for some types only, so the warning is off in the
// rest of the including file. Define VG_KEEP_INITIALIZER_WARNINGS to keep it.
#if __cplusplus >= 202002L && defined(__GNUC__) && !defined(VG_KEEP_INITIALIZER_WARNINGS)
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#endif

#endif

// Conventions that every other header relies on.
//
// Errors are recorded on the context and the first one wins (context.h). Until it is cleared, calls do no work:
// they return a failed tensor, NULL, false or NaN, and each of those may be passed on safely.
//
// A function that returns a bool tells of its success, unless it asks a question or turns a setting on or off:
// those return the setting that they replace.
//
// A function of the caller's that the library calls must return: no C++ exception and no longjmp may leave it.
// The lambdas of voxgrad.hpp may throw.
//
// Option structs may be NULL, unless a field is marked as required. A field left at zero takes its default, and
// `reserved` must stay zero: later versions put new fields there.
#ifndef VOXGRAD_BASE_H
#define VOXGRAD_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VG_VERSION_MAJOR 1
#define VG_VERSION_MINOR 1
#define VG_VERSION_PATCH 0

#if defined(__GNUC__)
#define VG_API __attribute__((visibility("default")))
#define VG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define VG_API
#define VG_PRINTF(format_index)
#endif

#ifdef __cplusplus
#define VG_BEGIN_C extern "C" {
#define VG_END_C }
#else
#define VG_BEGIN_C
#define VG_END_C
#endif

// A literal zero, for an option field whose default is something else: `.beta1 = VG_ZERO`. Plain arguments have
// no defaults and take a plain 0. Its value survives being mixed with a float or an unsigned.
#define VG_ZERO (-0x7FFFDE00LL)

// An option field's value, taken literally even if it is zero. Wrap values that come from a file or a user in
// it. It evaluates `value` twice.
#define VG_EXACTLY(value) ((value) == 0 ? VG_ZERO : (value))

#endif

// How each op of the case files maps to the public interface.
#ifndef VG_TESTS_CASES_OPS_H
#define VG_TESTS_CASES_OPS_H

#include "tests/cases/case.h"

typedef vg_tensor (*op_function)(op_case *self);

// NULL if the op is not supported.
op_function find_op(const char *name);

#endif

// How each op of the case files maps to the public interface.
#ifndef VG_TESTS_OPS_CASES_OPS_H
#define VG_TESTS_OPS_CASES_OPS_H

#include "tests/ops/cases/case.h"

typedef struct case_op case_op;

// NULL if the op is not supported.
const case_op *find_op(const char *name);

vg_tensor run_op(const case_op *op, op_case *self);

#endif

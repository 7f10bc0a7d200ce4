// One run of a case file: its inputs and attributes, and which of them the op has asked for. What the op never
// asks for makes the case unsupported, so nothing in a file can be ignored by accident.
//
// A case's verdict is the context's error: none is a pass, VG_ERROR_UNSUPPORTED is unsupported, the rest fail.
#ifndef VG_TESTS_OPS_CASES_CASE_H
#define VG_TESTS_OPS_CASES_CASE_H

#include "voxgrad/voxgrad.h"

enum { MAX_INPUTS = 64, MAX_ATTRIBUTES = 32, MAX_LIST = 2 * VG_MAX_RANK };

typedef struct case_input {
    vg_tensor value;
    vg_tensor expected_grad; // VG_NONE if the input takes no gradient
    bool used;
} case_input;

typedef struct case_attribute {
    const char *name, *text;
    bool used;
} case_attribute;

typedef struct op_case {
    vg_context *ctx;
    case_input inputs[MAX_INPUTS];
    case_attribute attributes[MAX_ATTRIBUTES];
    int input_count, attribute_count;
    vg_tensor expected_output;
    vg_tensor output_grad; // VG_NONE if the case only runs forward
} op_case;

// Reads the file into the current scope, with floating-point inputs and the output's gradient as `dtype`.
bool load_case(op_case *self, vg_context *ctx, vg_safetensors *file, vg_dtype dtype);

// Makes the case unsupported if an input or attribute was not asked for. That replaces any error from the op,
// which was given another problem than the file's.
void reject_unused(op_case *self);

// Input `index`, or VG_NONE if the case has fewer.
vg_tensor input(op_case *self, int index);

// An attribute's value, or `fallback` if the case leaves it out. Malformed text is an error.
double real_attribute(op_case *self, const char *name, double fallback);
int integer_attribute(op_case *self, const char *name, int fallback);

// Reads up to `capacity` whole numbers, at most MAX_LIST, and returns how many: 0 if the case leaves the
// attribute out.
int integer_list(op_case *self, const char *name, int64_t *values, int capacity);

// Fills an option for D, H and W from three numbers or one for all, taken literally. Leaves it as it is if the
// case has no such attribute.
void triple_option(op_case *self, const char *name, int64_t option[3]);

#endif

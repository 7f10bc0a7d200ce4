// From an op to instructions.
//
// Whatever may change with the inputs' sizes must go into a small constant and never into an attribute, and
// must not decide which instructions there are. Only then can formulas.c leave those sizes open.
#ifndef VG_PROGRAM_TRACE_TRANSLATE_H
#define VG_PROGRAM_TRACE_TRANSLATE_H

#include "graph/op.h"
#include "program/operators.h"

typedef struct vg_translation {
    vg_program *program;
    const vg_op *op;
    vg_value *in[VG_MAX_INPUTS]; // NULL for one that is left out
    vg_dtype dtype;              // of the result
    vg_shape shape;
    const char *onnx_name; // from the op's row
} vg_translation;

// Appends instructions, and returns the value that stands for the op's result; NULL on failure.
vg_value *vg_translate(vg_translation *t);

typedef struct vg_translator {
    const char *op; // the name in its rule
    vg_value *(*translate)(const vg_translation *t);
    const char *onnx_name; // where several ops share a function
} vg_translator;

// A row without a name ends each.
extern const vg_translator vg_window_translators[], vg_loss_translators[];

// ---- What they are written with. All take NULL for a value after an error ----

#define VG_EMIT(program, op, ...) vg_emit(program, NULL, op, VG_VALUES(__VA_ARGS__))
#define VG_INTS(program, ...)                      \
    vg_add_ints(program, (int64_t[]){__VA_ARGS__}, \
                (int64_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))

// Each sets an attribute of the instruction that gives `value`, and returns the value.
static inline vg_value *vg_with_int(vg_value *value, const char *name, int64_t number) {
    vg_set_int_attribute(vg_producer(value), name, number);
    return value;
}

static inline vg_value *vg_with_ints(vg_value *value, const char *name, const int64_t *ints, int64_t count) {
    vg_set_ints_attribute(vg_producer(value), name, ints, count);
    return value;
}

static inline vg_value *vg_with_real(vg_value *value, const char *name, double number) {
    vg_set_real_attribute(vg_producer(value), name, number);
    return value;
}

static inline vg_value *vg_with_text(vg_value *value, const char *name, const char *text) {
    vg_set_text_attribute(vg_producer(value), name, text);
    return value;
}

// A constant with the elements of `tensor`, which this releases.
vg_value *vg_constant_from(vg_program *program, vg_tensor tensor);

// A constant scalar.
vg_value *vg_number(vg_program *program, vg_dtype dtype, double number);

// Plain Cast and Expand.
vg_value *vg_converted_to(vg_program *program, vg_value *x, vg_dtype dtype);
vg_value *vg_expanded(vg_program *program, vg_value *x, vg_shape shape);

// A vector as [C, 1, ...], so that it runs along the channels of a tensor with `rank` axes. NULL stays NULL.
vg_value *vg_along_channels(vg_program *program, vg_value *vector, int rank);

// One of ONNX's reductions, over the axes that have a bit in `mask`.
vg_value *vg_reduced(vg_program *program, const char *op, vg_value *x, unsigned mask, bool keepdim);

// As vg_one_hot, for a result of `shape`. A label out of range gives zeros.
vg_value *vg_one_hot_of(vg_program *program, vg_value *labels, int axis, vg_dtype dtype, vg_shape shape);

#endif

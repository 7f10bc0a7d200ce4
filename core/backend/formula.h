// Values that are not stored yet. A buffer may hold a formula over other arrays in place of memory. A kernel
// that knows the formula applies it as it reads; for any other reader the values are stored first.
// kernels/fusion/fusion.h explains formulas with an example.
#ifndef VG_CORE_BACKEND_FORMULA_H
#define VG_CORE_BACKEND_FORMULA_H

#include "core/backend/backend.h"

typedef enum vg_formula_kind {
    VG_FORMULA_NORMALIZED,      // x, factors: the activation of z = (x - mean) slope + shift
    VG_FORMULA_ACTIVATION_GRAD, // x, factors, gradient: the gradient, taken back through the activation at z
    VG_FORMULA_CONCATENATED,    // parts, one after the other along the channels
    VG_FORMULA_PACKED,          // bytes: the values in a form of the back end's own, which may be narrower
    VG_FORMULA_BF16,            // bytes: the values on the host as bf16, in the result's layout
    VG_FORMULA_CONVOLUTION,     // the inputs of a convolution that is waiting for its epilogue
    VG_FORMULA_LOSS_GRAD,       // see below: the gradient of logits from cross-entropy, Dice or both
} vg_formula_kind;

// Factors are [N, 3, C], or [1, 3, C] for all samples: mean, slope and shift.
enum { VG_FORMULA_X, VG_FORMULA_FACTORS, VG_FORMULA_GRADIENT };

// The operands of VG_FORMULA_LOSS_GRAD. A scale is the gradient of its loss, and is absent without that loss.
enum {
    VG_LOSS_LOGITS,
    VG_LOSS_LABELS,
    VG_LOSS_CLASS_WEIGHT,
    VG_LOSS_ENTROPY_SCALE,
    VG_LOSS_TOTAL_WEIGHT,
    VG_LOSS_DICE_SCALE,
    VG_LOSS_DICE_TERMS
};

// No operand wraps the caller's memory. But for a convolution's, those that are volumes have the result's
// layout.
typedef struct vg_formula {
    vg_formula_kind kind;
    vg_array result; // described only
    vg_array operands[VG_MAX_INPUTS];
    vg_map activation; // VG_MAP_RELU, VG_MAP_LEAKY_RELU, or VG_MAP_COPY for none
    // The values as a new array that is described as `result` is, and may hold a formula in its turn. Absent on
    // failure.
    vg_array (*evaluate)(vg_context *ctx, const char *caller, const struct vg_formula *formula);
    struct {
        vg_kernel kernel;
        vg_conv conv;
        vg_conv_algorithm forced_algorithm;
        const char *op;
        unsigned fusions; // of the row that was chosen for it
    } convolution;
    vg_class_loss cross_entropy, dice;
    int element_bytes; // of packed values
} vg_formula;

// The formula's result, which shares its operands. Absent on failure.
vg_array vg_array_defer(vg_context *ctx, const char *caller, const vg_formula *formula);

// The same for an array that vg_array_begin has left without memory.
bool vg_formula_attach(vg_context *ctx, const char *caller, const vg_array *array, const vg_formula *formula);

// NULL unless the array stands for a formula of this kind, in the formula's own shape and layout.
const vg_formula *vg_formula_of(const vg_array *array, vg_formula_kind kind);

// The stored values, without changing how `array` holds them. Absent on failure.
vg_array vg_array_evaluate(vg_context *ctx, const char *caller, const vg_array *array);

// Replaces the buffer's formula, if it has one, by its values. No tensor sees a change.
bool vg_formula_store(vg_context *ctx, const char *caller, vg_buffer *buffer);

// If the buffer holds a convolution, this runs it. The values stay in whatever form its row gives them.
bool vg_formula_convolve(vg_context *ctx, const char *caller, vg_buffer *buffer);

// Replaces the formula by values that the caller has computed, and gives up.
void vg_formula_replace(vg_context *ctx, vg_buffer *buffer, vg_array *values);

// Leaves the buffer without a formula.
void vg_formula_drop(vg_context *ctx, vg_buffer *buffer);

// The context's one pending formula is work that must be done soon even if nothing reads it, so that
// vg_synchronize still means that all ops have run. Setting it, also to NULL, lets go of the former one.
void vg_set_pending(vg_context *ctx, vg_buffer *buffer);
bool vg_store_pending(vg_context *ctx);

#endif

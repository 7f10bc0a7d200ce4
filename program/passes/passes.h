// The steps between a file's graph and a program; program.h has their order. Each records its errors.
#ifndef VG_PROGRAM_PASSES_PASSES_H
#define VG_PROGRAM_PASSES_PASSES_H

#include "program/program.h"

// Brings an instruction of a file with this opset into today's form. A softmax of before opset 13 only gets
// this attribute, so that patterns still see it, and vg_finish_upgrade does the rest.
#define VG_FLATTENS VG_OWN_ATTRIBUTE "flattens"
void vg_upgrade(vg_instruction *instruction, int64_t opset, bool is_from_pytorch);
void vg_finish_upgrade(vg_program *program);

void vg_fold_constants(vg_program *program);
void vg_restore_patterns(vg_program *program);

// Parts of that. Each may rewrite the instruction, which is the last of its pattern.
void vg_restore_activation(vg_instruction *instruction);
void vg_restore_norm(vg_instruction *instruction);
void vg_restore_product(vg_instruction *instruction);
void vg_count_right_factors(vg_program *program); // before the first of those

// Turns constants into parameters; and then says of each parameter whether it trains, and as what.
void vg_choose_parameters(vg_program *program);
void vg_describe_parameters(vg_program *program);

// True if the name looks like a path in a state dict, and not like one that an exporter made up.
bool vg_is_users_name(const char *name);

// Expands our own operators, so that any runtime can run the program.
void vg_lower(vg_program *program);

// ---- For patterns ----

// True, and sets `number`, for a constant of one element and at most one axis that is no one's parameter.
bool vg_is_number(const vg_value *value, double *number);

bool vg_equals_number(const vg_value *value, double expected);

// True for a constant of at most 4,096 elements that all equal `number`.
bool vg_is_filled_with(const vg_value *value, double number);

// The elements of a short integer constant; absent for any other value.
vg_ints vg_constant_ints(const vg_value *value);

// If `value` is x * number or x / number, multiplies `*factor` by that and returns x; else returns `value`.
vg_value *vg_without_factor(vg_value *value, double *factor);

// If `value` is x + number, in either order, sets that and returns x; else NULL.
vg_value *vg_without_term(const vg_value *value, double *number);

#endif

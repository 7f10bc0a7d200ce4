// Which operators an imported module runs.
#include <string.h>

#include "nn/onnx/imported.h"
#include "program/operators.h"
#include "voxgrad/onnx.h"

// The first name after `previous` in alphabetical order.
static const char *next_name(const vg_program *program, const char *previous) {
    const char *next = NULL;
    for (const vg_instruction *at = program->first; at; at = at->next)
        if (strcmp(at->op->name, previous) > 0 && (!next || strcmp(at->op->name, next) < 0))
            next = at->op->name;
    return next;
}

const char *vg_onnx_used_operator(const vg_module *module, int64_t index, int64_t *nodes) {
    const vg_program *program = vg_program_of_module(module);
    const char *name = program && index >= 0 ? "" : NULL;
    for (int64_t i = 0; name && i <= index; i++) name = next_name(program, name);
    if (!nodes) return name;
    *nodes = 0;
    for (const vg_instruction *at = name ? program->first : NULL; at; at = at->next)
        *nodes += at->op->name == name;
    return name;
}

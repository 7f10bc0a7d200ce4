// A module that runs a program.
#ifndef VG_NN_ONNX_IMPORTED_H
#define VG_NN_ONNX_IMPORTED_H

#include "nn/module.h"
#include "program/program.h"

// Takes over the program, whose parameters hold their values, and makes those the module's. Either way, the
// result may be NULL.
vg_module *vg_module_of_program(vg_program *program);

// The module's program, whose parameters are then the module's present tensors; NULL for another kind of
// module.
vg_program *vg_program_of_module(const vg_module *module);

#endif

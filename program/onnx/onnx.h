// A program's way from and to ONNX.
#ifndef VG_PROGRAM_ONNX_ONNX_H
#define VG_PROGRAM_ONNX_ONNX_H

#include "program/program.h"

enum { VG_OLDEST_OPSET = 11, VG_NEWEST_OPSET = 26 };

// Reads a file and runs all passes, so that the parameters are chosen and hold their values. NULL on failure.
vg_program *vg_import_onnx(const vg_file *file);

// Writes a program that has none of our own operators; see vg_lower. The inputs and outputs need their types,
// and the parameters floating-point values.
bool vg_write_onnx(const vg_file *file, const vg_program *program);

// A program as a file of weights holds it: an ONNX model with our own operators, whose parameters have shapes
// but no values. No pass runs on it again, so it keeps its meaning when they change. The tensor is an i32
// vector, since GGUF has no bytes: the model's length, and then the model.
vg_tensor vg_store_program(const vg_file *file, const vg_program *program);
vg_program *vg_restore_program(const vg_file *file, vg_tensor stored);

#endif

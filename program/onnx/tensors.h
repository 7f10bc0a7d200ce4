// The tensors in an ONNX file, whose elements may be raw bytes, a list of numbers, or in another file.
#ifndef VG_PROGRAM_ONNX_TENSORS_H
#define VG_PROGRAM_ONNX_TENSORS_H

#include "program/onnx/wire.h"
#include "program/program.h"

enum { VG_ONNX_NAME_BYTES = 1024 };

// How many bytes tensors have taken from each file of external data. Start with NULL, and end with json_decref.
typedef struct json_t *vg_external_usage;

// Makes `value` a constant with the tensor's elements. In a stored program, a tensor without any makes it a
// parameter instead.
void vg_read_onnx_tensor(vg_message tensor, vg_value *value, vg_external_usage *usage);

#endif

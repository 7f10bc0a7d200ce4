// Checks the arguments of a call that saves named tensors, whatever the format.
#ifndef VG_IO_SAVING_H
#define VG_IO_SAVING_H

#include "core/tensor/array.h"
#include "io/file.h"

// Fails unless there is a path, every tensor is valid, and each has a UTF-8 name of its own.
bool vg_check_named_tensors(const vg_file *file, const char *const *names, vg_tensors tensors);

// Fails unless `pairs` is NULL or "key, value, ..., NULL" in UTF-8, with distinct keys.
bool vg_check_metadata(const vg_file *file, const char *const *pairs);

// For a tensor that passed the check.
const vg_array *vg_saved_array(vg_tensor tensor);

// For the formats that cannot hold it. `name` may be NULL.
bool vg_check_not_quantized(const vg_file *file, const char *name, const vg_array *array);

#endif

// An .npy file is a magic string, a major and a minor version byte, the header's length (u16 in version 1, else
// u32), the header and the elements. The header is a Python literal:
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#ifndef VG_IO_NPY_FORMAT_H
#define VG_IO_NPY_FORMAT_H

#include "io/elements.h"
#include "io/output.h"

// Reads header and elements from the input's start. The caller drops `array`, also after a failure.
bool vg_npy_read_array(vg_input *input, vg_array *array);

void vg_npy_write_array(vg_output *output, const vg_array *array);

#endif

#include "io/gguf/format.h"

#include "core/types/q4k.h"

enum { MOST_AXES = 4 };

// Types that cannot be read have their sizes here so that a truncated file is noticed.
static const vg_gguf_tensor_type types[] = {
    [0] = {"F32", 1, 4, VG_F32, VG_STORED_F32},
    [1] = {"F16", 1, 2, VG_F32, VG_STORED_F16},
    [30] = {"BF16", 1, 2, VG_F32, VG_STORED_BF16},
    [28] = {"F64", 1, 8, VG_F64, VG_STORED_F64},
    [24] = {"I8", 1, 1, VG_I32, VG_STORED_I8},
    [25] = {"I16", 1, 2, VG_I32, VG_STORED_I16},
    [26] = {"I32", 1, 4, VG_I32, VG_STORED_I32},
    [27] = {"I64", 1, 8, VG_I64, VG_STORED_I64},
    [12] = {"Q4_K", VG_Q4K_BLOCK_VALUES, VG_Q4K_BLOCK_BYTES, .dtype = VG_Q4_K},
    [2] = {"Q4_0", 32, .block_bytes = 18},
    [3] = {"Q4_1", 32, .block_bytes = 20},
    [6] = {"Q5_0", 32, .block_bytes = 22},
    [7] = {"Q5_1", 32, .block_bytes = 24},
    [8] = {"Q8_0", 32, .block_bytes = 34},
    [9] = {.name = "Q8_1"},
    [10] = {"Q2_K", 256, .block_bytes = 84},
    [11] = {"Q3_K", 256, .block_bytes = 110},
    [13] = {"Q5_K", 256, .block_bytes = 176},
    [14] = {"Q6_K", 256, .block_bytes = 210},
    [15] = {"Q8_K", 256, .block_bytes = 292},
    [16] = {"IQ2_XXS", 256, .block_bytes = 66},
    [17] = {"IQ2_XS", 256, .block_bytes = 74},
    [18] = {"IQ3_XXS", 256, .block_bytes = 98},
    [19] = {"IQ1_S", 256, .block_bytes = 50},
    [20] = {"IQ4_NL", 32, .block_bytes = 18},
    [21] = {"IQ3_S", 256, .block_bytes = 110},
    [22] = {"IQ2_S", 256, .block_bytes = 82},
    [23] = {"IQ4_XS", 256, .block_bytes = 136},
    [29] = {"IQ1_M", 256, .block_bytes = 56},
    [34] = {"TQ1_0", 256, .block_bytes = 54},
    [35] = {"TQ2_0", 256, .block_bytes = 66},
    [39] = {"MXFP4", 32, .block_bytes = 17},
    [40] = {"NVFP4", 64, .block_bytes = 36},
    [41] = {"Q1_0", 128, .block_bytes = 18},
};

vg_gguf_tensor_type vg_gguf_tensor_type_of(uint32_t code) {
    return code < VG_COUNT_OF(types) ? types[code] : (vg_gguf_tensor_type){0};
}

int vg_gguf_code_of(vg_dtype dtype) {
    for (int code = 0; code < VG_COUNT_OF(types); code++)
        if (vg_is_quantized(dtype) ? types[code].dtype == dtype
                                   : types[code].dtype == vg_type_in_files(dtype) &&
                                         types[code].stored == vg_stored_type_of(dtype))
            return code;
    return -1;
}

vg_shape vg_gguf_stored_shape(vg_dtype dtype, const vg_shape *shape) {
    if (dtype == VG_Q4_K) {
        vg_array array = vg_array_spec(dtype, *shape);
        vg_q4k_matrix matrix = vg_q4k_matrix_of(&array);
        return VG_SHAPE(matrix.rows, matrix.blocks * VG_Q4K_BLOCK_VALUES);
    }
    if (shape->rank == 0) return VG_SHAPE(1);
    if (shape->rank <= MOST_AXES) return *shape;
    int extra = shape->rank - MOST_AXES;
    vg_shape folded = vg_shape_from(MOST_AXES, shape->dims + extra);
    folded.dims[0] *= vg_shape_span(shape, 0, extra);
    return folded;
}

#include "io/safetensors/format.h"

#include <string.h>

#include "core/arithmetic.h"

// The first row with a dtype is the one that it is written as.
static const vg_safetensors_type types[] = {
    {"F32", VG_STORED_F32, VG_F32},   {"F64", VG_STORED_F64, VG_F64}, {"U8", VG_STORED_U8, VG_U8},
    {"I32", VG_STORED_I32, VG_I32},   {"I64", VG_STORED_I64, VG_I64}, {"F16", VG_STORED_F16, VG_F32},
    {"BF16", VG_STORED_BF16, VG_F32}, {"BOOL", VG_STORED_U8, VG_U8},  {"I8", VG_STORED_I8, VG_I32},
    {"I16", VG_STORED_I16, VG_I32},   {"U16", VG_STORED_U16, VG_I32}, {"U32", VG_STORED_U32, VG_I64},
};

const vg_safetensors_type *vg_safetensors_type_named(const char *name) {
    for (int i = 0; i < VG_COUNT_OF(types); i++)
        if (strcmp(types[i].name, name) == 0) return &types[i];
    return NULL;
}

const char *vg_safetensors_type_name(vg_dtype dtype) {
    for (int i = 0; i < VG_COUNT_OF(types); i++)
        if (types[i].dtype == dtype) return types[i].name;
    return NULL;
}

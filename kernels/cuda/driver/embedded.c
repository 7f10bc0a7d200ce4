// The assembler includes the files, so the build needs no generator.
#include "kernels/cuda/driver/embedded.h"

#include <stddef.h>

#ifndef VG_SOURCE_DIR
#define VG_SOURCE_DIR ""
#endif

#define EMBED(symbol, path)                                                                     \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" VG_SOURCE_DIR "kernels/cuda/" path \
            "\"\n.byte 0\n.popsection");                                                        \
    extern const char symbol[] __attribute__((visibility("hidden"))) // NOLINT(bugprone-macro-parentheses)

EMBED(vg_text_arguments, "device/arguments.h");
EMBED(vg_text_map_functions, "../../core/backend/map_functions.h");
EMBED(vg_text_index_tables, "../shared/index_tables.h");
EMBED(vg_text_common, "device/common.cuh");
EMBED(vg_text_map, "device/map.cuh");
EMBED(vg_text_unfold, "device/unfold.cu");
EMBED(vg_text_direct, "device/direct.cu");
EMBED(vg_text_wgrad, "device/wgrad.cu");
EMBED(vg_text_packed_arguments, "packed/device/packed.h");
EMBED(vg_text_packed, "packed/device/packed.cuh");
EMBED(vg_text_sums, "packed/device/sums.cuh");
EMBED(vg_text_mma, "packed/device/mma.cuh");
EMBED(vg_text_q4k, "device/q4k.cuh");
EMBED(vg_text_head, "packed/device/head.cu");
EMBED(vg_text_repack, "packed/device/repack.cu");
EMBED(vg_text_weights, "packed/device/weights.cu");
EMBED(vg_text_packed_map, "packed/device/packed_map.cu");
EMBED(vg_text_packed_norm, "packed/device/packed_norm.cu");
EMBED(vg_text_packed_resample, "packed/device/packed_resample.cu");
EMBED(vg_text_packed_dropout, "packed/device/packed_dropout.cu");
EMBED(vg_text_depthwise, "packed/device/depthwise.cu");
EMBED(vg_text_mma_conv, "packed/device/mma_conv.cu");
EMBED(vg_text_mma_wgrad, "packed/device/mma_wgrad.cu");
EMBED(vg_ptx_pointwise_f32, "generated/pointwise_f32.ptx");
EMBED(vg_ptx_pointwise_f64, "generated/pointwise_f64.ptx");
EMBED(vg_ptx_map_f32, "generated/map_f32.ptx");
EMBED(vg_ptx_map_f64, "generated/map_f64.ptx");
EMBED(vg_ptx_reduce_f32, "generated/reduce_f32.ptx");
EMBED(vg_ptx_reduce_f64, "generated/reduce_f64.ptx");
EMBED(vg_ptx_gather_f32, "generated/gather_f32.ptx");
EMBED(vg_ptx_gather_f64, "generated/gather_f64.ptx");
EMBED(vg_ptx_grid_f32, "generated/grid_f32.ptx");
EMBED(vg_ptx_grid_f64, "generated/grid_f64.ptx");
EMBED(vg_ptx_resample_f32, "generated/resample_f32.ptx");
EMBED(vg_ptx_resample_f64, "generated/resample_f64.ptx");
EMBED(vg_ptx_norm_f32, "generated/norm_f32.ptx");
EMBED(vg_ptx_norm_f64, "generated/norm_f64.ptx");
EMBED(vg_ptx_softmax_f32, "generated/softmax_f32.ptx");
EMBED(vg_ptx_softmax_f64, "generated/softmax_f64.ptx");
EMBED(vg_ptx_unfold_f32, "generated/unfold_f32.ptx");
EMBED(vg_ptx_unfold_f64, "generated/unfold_f64.ptx");
EMBED(vg_ptx_direct_f32, "generated/direct_f32.ptx");
EMBED(vg_ptx_direct_f64, "generated/direct_f64.ptx");
EMBED(vg_ptx_wgrad_f32, "generated/wgrad_f32.ptx");
EMBED(vg_ptx_wgrad_f64, "generated/wgrad_f64.ptx");
EMBED(vg_ptx_q4k_f32, "generated/q4k_f32.ptx");
EMBED(vg_ptx_q4k_f64, "generated/q4k_f64.ptx");

const vg_family_text vg_family_texts[VG_FAMILY_COUNT] = {
    [VG_POINTWISE] = {"pointwise", NULL, vg_ptx_pointwise_f32, vg_ptx_pointwise_f64},
    [VG_MAP] = {"map", NULL, vg_ptx_map_f32, vg_ptx_map_f64},
    [VG_REDUCE] = {"reduce", NULL, vg_ptx_reduce_f32, vg_ptx_reduce_f64},
    [VG_GATHER] = {"gather", NULL, vg_ptx_gather_f32, vg_ptx_gather_f64},
    [VG_GRID] = {"grid", NULL, vg_ptx_grid_f32, vg_ptx_grid_f64},
    [VG_RESAMPLE] = {"resample", NULL, vg_ptx_resample_f32, vg_ptx_resample_f64},
    [VG_NORM] = {"norm", NULL, vg_ptx_norm_f32, vg_ptx_norm_f64},
    [VG_SOFTMAX] = {"softmax", NULL, vg_ptx_softmax_f32, vg_ptx_softmax_f64},
    [VG_UNFOLD] = {"unfold", vg_text_unfold, vg_ptx_unfold_f32, vg_ptx_unfold_f64},
    [VG_DIRECT] = {"direct", vg_text_direct, vg_ptx_direct_f32, vg_ptx_direct_f64},
    [VG_WGRAD] = {"wgrad", vg_text_wgrad, vg_ptx_wgrad_f32, vg_ptx_wgrad_f64},
    [VG_Q4K] = {"q4k", NULL, vg_ptx_q4k_f32, vg_ptx_q4k_f64},
    [VG_HEAD] = {"head", .source = vg_text_head},
    [VG_REPACK] = {"repack", .source = vg_text_repack},
    [VG_WEIGHTS] = {"weights", .source = vg_text_weights},
    [VG_PACKED_MAP] = {"packed_map", .source = vg_text_packed_map},
    [VG_PACKED_NORM] = {"packed_norm", .source = vg_text_packed_norm},
    [VG_PACKED_RESAMPLE] = {"packed_resample", .source = vg_text_packed_resample},
    [VG_PACKED_DROPOUT] = {"packed_dropout", .source = vg_text_packed_dropout},
    [VG_DEPTHWISE] = {"depthwise", .source = vg_text_depthwise},
    [VG_MMA_CONV] = {"mma_conv", .source = vg_text_mma_conv},
    [VG_MMA_WGRAD] = {"mma_wgrad", .source = vg_text_mma_wgrad},
};

const char *const vg_map_functions_text = vg_text_map_functions;

const char *const vg_kernel_header_names[VG_KERNEL_HEADER_COUNT] = {"arguments.h",
                                                                    "common.cuh",
                                                                    "map.cuh",
                                                                    "core/backend/map_functions.h",
                                                                    "kernels/shared/index_tables.h",
                                                                    "packed.h",
                                                                    "packed.cuh",
                                                                    "sums.cuh",
                                                                    "mma.cuh",
                                                                    "q4k.cuh"};
const char *const vg_kernel_headers[VG_KERNEL_HEADER_COUNT] = {
    vg_text_arguments,        vg_text_common, vg_text_map,  vg_text_map_functions, vg_text_index_tables,
    vg_text_packed_arguments, vg_text_packed, vg_text_sums, vg_text_mma,           vg_text_q4k};

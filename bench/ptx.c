// vg-bench ptx: the CUDA kernels that one layer would run.
#include <string.h>

#include "bench/commands.h"
#include "bench/parse.h"

static const char *const ALGORITHMS[] = {[VG_CONV_IM2COL3D] = "im2col3d",
                                         [VG_CONV_DIRECT3D] = "direct3d",
                                         [VG_CONV_COL2IM3D] = "col2im3d",
                                         [VG_CONV_WGRAD3D] = "wgrad3d",
                                         [VG_CONV_MMA3D] = "mma3d"};

static int refuse(const char *name, const char *wanted, const char *text) {
    fprintf(stderr, "vg-bench: %s must be %s, not \"%s\"\n", name, wanted, text);
    return EXIT_USAGE;
}

int ptx_command(vg_context *ctx, char **arguments) {
    vg_conv_ptx_options options = {.dtype = strcmp(arguments[1], "f64") == 0 ? VG_F64 : VG_F32};
    for (vg_conv_algorithm algorithm = VG_CONV_IM2COL3D; algorithm <= VG_CONV_MMA3D; algorithm++)
        if (ALGORITHMS[algorithm] && strcmp(arguments[0], ALGORITHMS[algorithm]) == 0)
            options.algorithm = algorithm;
    if (!options.algorithm)
        return refuse("ALGORITHM", "im2col3d, direct3d, col2im3d, wgrad3d or mma3d", arguments[0]);
    if (strcmp(arguments[1], vg_dtype_name(options.dtype)) != 0)
        return refuse("the type", "f32 or f64", arguments[1]);
    vg_conv_options *conv = &options.conv;
    vg_shape weight = {.rank = 5};
    int64_t sm, in_channels;
    if (!parse_argument("SM", arguments[2], 1, &sm) || !parse_argument("CIN", arguments[3], 1, &in_channels) ||
        !parse_argument("COUT", arguments[4], 1, weight.dims) ||
        !parse_argument("KERNEL", arguments[5], 3, weight.dims + 2) ||
        !parse_argument("STRIDE", arguments[6], 3, conv->stride) ||
        !parse_argument("DILATION", arguments[8], 3, conv->dilation) ||
        !parse_argument("GROUPS", arguments[9], 1, &conv->groups))
        return EXIT_USAGE;
    if (!parse_numbers(arguments[7], 3, 0, conv->padding))
        return refuse("PAD", describe_numbers(3, 0).text, arguments[7]);
    if (in_channels % conv->groups) return refuse("CIN", "a multiple of GROUPS", arguments[3]);
    weight.dims[1] = in_channels / conv->groups;
    options.sm = (int)sm;
    return vg_print_conv_ptx(ctx, weight, &options, stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

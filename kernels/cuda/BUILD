load("//bazel:cc.bzl", "vg_layer", "vg_library")

filegroup(
    name = "device_code",
    srcs = glob([
        "device/*",
        "generated/*.ptx",
        "generated/sources.sha256",
        "packed/device/*",
    ]) + [
        "//core:backend/map_functions.h",
        "//kernels:shared/index_tables.h",
    ],
    visibility = ["//tests/kernels/cuda:__pkg__"],
)

# Wraps embedded.c with the path to this repository, for .incbin, and a checksum of the files that it embeds:
# Bazel recompiles only for inputs that the preprocessor read, and these are read by the assembler.
genrule(
    name = "locate_device_code",
    srcs = [
        "driver/embedded.c",
        ":device_code",
    ],
    outs = ["embedded_here.c"],
    cmd = """
        source=$(location driver/embedded.c)
        echo "// $$(cat $(SRCS) | cksum)" >$@
        echo "#define VG_SOURCE_DIR \\"$${source%kernels/cuda/driver/embedded.c}\\"" >>$@
        echo '#include "kernels/cuda/driver/embedded.c"' >>$@
    """,
)

vg_layer(
    name = "cuda",
    srcs = ["embedded_here.c"] + glob(
        ["**/*.c"],
        exclude = ["driver/embedded.c"],
    ),
    # The link-time optimiser does not see what the assembler defines.
    copts = ["-fno-lto"],
    textual_hdrs = [
        "driver/embedded.c",
        ":device_code",
    ],
    used_by = ["kernels"],
    deps = ["//kernels:interface"],
)

# The driver's declarations, which the stand-in implements.
vg_library(
    name = "nvidia",
    hdrs = ["driver/nvidia.h"],
    visibility = ["//tests/support/stand_in:__pkg__"],
)

exports_files(
    ["driver/nvidia.h"],
    visibility = ["//tests/support/stand_in:__pkg__"],
)

exports_files(
    ["hash-tokens"],
    visibility = ["//tests/kernels/cuda:__pkg__"],
)

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

LAYERS = [
    "//core",
    "//data",
    "//graph",
    "//io",
    "//kernels",
    "//kernels/cpu",
    "//kernels/cpu/variants:avx2",
    "//kernels/cpu/variants:avx512",
    "//kernels/cpu/variants:avx512_vnni",
    "//kernels/cpu/variants:neon",
    "//kernels/cpu/variants:neon_dotprod",
    "//kernels/cpu/variants:portable",
    "//kernels/cuda",
    "//kernels/reference",
    "//metrics",
    "//nn",
    "//ops",
    "//os",
    "//program",
    "//segment",
]

SYSTEM_LIBRARIES = [
    "-lisal",
    "-ljansson",
    "-lz",
    "-ldl",
    "-lm",
    "-pthread",
]

filegroup(
    name = "archives",
    srcs = LAYERS,
)

# The library, for users. It takes only the layers' archives: as deps, they would pass on their headers too.
cc_library(
    name = "voxgrad",
    srcs = [":archives"],
    linkopts = SYSTEM_LIBRARIES,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = ["//include"],
)

cc_binary(
    name = "libvoxgrad.so",
    linkopts = [
        "-Wl,--as-needed,-soname,libvoxgrad.so",
        "-Wl,--version-script,$(location //bazel:exports.lds)",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":voxgrad",
        "//bazel:exports.lds",
    ],
)

# The same as :voxgrad, linked dynamically.
cc_library(
    name = "voxgrad_shared",
    srcs = [":libvoxgrad.so"],
    visibility = ["//visibility:public"],
    deps = ["//include"],
)

# With the private headers, for tests that reach below the public interface.
cc_library(
    name = "internals",
    testonly = True,
    linkopts = SYSTEM_LIBRARIES,
    visibility = ["//tests:__subpackages__"],
    deps = LAYERS,
)

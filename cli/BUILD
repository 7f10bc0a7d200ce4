load("//bazel:cc.bzl", "vg_binary", "vg_library")

vg_library(
    name = "program",
    srcs = ["program.c"],
    hdrs = ["program.h"],
    includes = ["."],
    visibility = ["//examples:__pkg__"],
    deps = ["//:voxgrad"],
)

vg_binary(
    name = "voxgrad",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["program.*"],
    ),
    visibility = ["//visibility:public"],
    deps = [":program"],
)

load("//bazel:cc.bzl", "vg_binary")

vg_binary(
    name = "vg-cases",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
    deps = ["//:voxgrad"],
)

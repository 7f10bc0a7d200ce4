load("@rules_cc//cc:defs.bzl", "cc_library")

filegroup(
    name = "headers",
    srcs = glob([
        "**/*.h",
        "**/*.hpp",
    ]),
    visibility = ["//tests:__pkg__"],
)

cc_library(
    name = "include",
    hdrs = [":headers"],
    includes = ["."],
    visibility = ["//:__subpackages__"],
)

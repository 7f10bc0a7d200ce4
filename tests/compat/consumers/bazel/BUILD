load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@voxgrad//bazel:gradcheck.bzl", "voxgrad_gradcheck")

voxgrad_gradcheck(
    name = "gradients",
    srcs = ["gradcheck_suite.c"],
    precisions = ["mixed"],
)

cc_binary(
    name = "train",
    srcs = [
        "nothing_leaks.c",
        "train.c",
    ],
    deps = ["@voxgrad"],
)

cc_binary(
    name = "train_shared",
    srcs = [
        "nothing_leaks.c",
        "train.c",
    ],
    deps = ["@voxgrad//:voxgrad_shared"],
)

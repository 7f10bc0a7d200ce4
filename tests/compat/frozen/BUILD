load("//bazel:cc.bzl", "vg_test")

package(default_testonly = True)

vg_test(
    name = "test_frozen",
    srcs = [
        "contents.h",
        "test_frozen.c",
    ],
    data = glob(["1.*/**"]),
    tags = ["sample"],
    deps = ["//tests:support"],
)

vg_test(
    name = "test_json_keys",
    srcs = ["test_json_keys.c"],
    data = ["1.0.0/model.safetensors"],
    deps = ["//tests:support"],
)

load("//bazel:cc.bzl", "vg_test")

package(default_testonly = True)

vg_test(
    name = "test_faults",
    srcs = glob([
        "*.c",
        "*.h",
    ]) + ["//tests/nn/replica:thread_transport"],
    additional_linker_inputs = ["wrapped.txt"],
    linkopts = ["-Wl,@$(location wrapped.txt)"],
    deps = ["//tests:support"],
)

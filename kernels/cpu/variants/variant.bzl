"""The SIMD kernels for one instruction set."""

load("//bazel:cc.bzl", "vg_layer")

def variant(name, srcs, copts = [], cpu = None):
    """Compiles srcs with copts. Given a cpu, the target is empty on every other."""
    vg_layer(
        name = name,
        srcs = select({cpu: srcs, "//conditions:default": []}) if cpu else srcs,
        copts = copts,
        deps = ["//kernels/cpu"],
    )

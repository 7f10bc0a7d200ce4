"""What Bazel asks about this machine."""

load("@host//:cpu.bzl", "CPU")

HOST_CONSTRAINTS = ["@platforms//cpu:" + CPU, "@platforms//os:linux"]

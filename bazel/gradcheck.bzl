"""For users: turns a program around a vg_gradcheck_suite into tests."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

# Bazel names the file for JUnit XML only when the test starts, so a script has to pass that on.
_SCRIPT = """#!/bin/sh
VOXGRAD_JUNIT=$XML_OUTPUT_FILE exec './{program}' "$@"
"""

def _suite_test(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, _SCRIPT.format(program = ctx.executable.program.short_path), is_executable = True)
    return [
        DefaultInfo(executable = script, runfiles = ctx.attr.program[DefaultInfo].default_runfiles),
        testing.TestEnvironment({"VOXGRAD_DEVICE": ctx.attr.device, "VOXGRAD_PRECISION": ctx.attr.precision}),
    ]

_gradcheck_test = rule(
    implementation = _suite_test,
    attrs = {
        "device": attr.string(),
        "precision": attr.string(),
        "program": attr.label(executable = True, cfg = "target"),
    },
    test = True,
)

def voxgrad_gradcheck(name, srcs, deps = [], devices = ["cpu"], precisions = ["f32"], args = [], tags = [], timeout = None, **kwargs):
    """Adds the test NAME.DEVICE.PRECISION for each pair, and NAME for all of them.

    Args:
      name: of the test suite.
      srcs: the program's sources.
      deps: what it needs beside voxgrad.
      devices: a device that the machine lacks fails its tests.
      precisions: some of "f32", "tf32" and "mixed".
      args: for the program.
      tags: of each test.
      timeout: of each test.
      **kwargs: passed on to cc_binary.
    """
    program = name + "_program"
    cc_binary(name = program, srcs = srcs, deps = deps + [Label("//:voxgrad")], testonly = True, **kwargs)
    tests = []
    for device in devices:
        for precision in precisions:
            tests.append("%s.%s.%s" % (name, device.replace(":", ""), precision))
            _gradcheck_test(name = tests[-1], program = program, device = device, precision = precision, args = args, tags = tags, timeout = timeout)
    native.test_suite(name = name, tests = tests)

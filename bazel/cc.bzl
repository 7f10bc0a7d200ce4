"""The C rules with voxgrad's compiler flags, which are those of CMakeLists.txt."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = [
    "-std=c11",
    "-D_GNU_SOURCE",
    "-D_FILE_OFFSET_BITS=64",
    "-Wall",
    "-Wextra",
    "-Wshadow",
    "-Wvla",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fvisibility=hidden",
] + select({
    "//bazel:debug": [],
    # Bazel's default mode does not optimise, which would leave the kernels too slow to train with.
    "//conditions:default": ["-O3"],
})

def vg_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _COPTS + copts, linkstatic = True, **kwargs)

def vg_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def vg_test(name, copts = [], **kwargs):
    cc_test(name = name, copts = _COPTS + copts, linkstatic = True, **kwargs)

def vg_layer(name, used_by = [], srcs = None, hdrs = None, **kwargs):
    """A part of the library.

    Args:
      name: the target's name.
      used_by: the folders that may depend on it, and so include its headers.
      srcs: by default, every C file of the package.
      hdrs: by default, every header of the package.
      **kwargs: passed on to cc_library.
    """
    vg_library(
        name = name,
        srcs = native.glob(["**/*.c"]) if srcs == None else srcs,
        hdrs = native.glob(["**/*.h"], allow_empty = True) if hdrs == None else hdrs,
        # The shared library takes every object, and the order of the archives does not matter.
        alwayslink = True,
        visibility = ["//:__pkg__"] + ["//%s:__pkg__" % folder for folder in used_by],
        **kwargs
    )

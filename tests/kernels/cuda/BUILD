load("//bazel:cc.bzl", "vg_binary")
load("//bazel:testing.bzl", "command_test")
load(":runs.bzl", "RUNS")

package(default_testonly = True)

PROGRAMS = dict([
    ("vg-mma-parity", "mma_parity.c"),
    ("vg-parity", "parity.c"),
] + [(source[:-len(".c")], source) for source in glob(["test_*.c"])])

[
    vg_binary(
        name = "bin/" + name,
        srcs = [source],
        linkopts = ["-Wl,--wrap=vg_pool_take"] if name == "test_cuda_head" else [],
        deps = [
            "//tests:support",
            "//tests/support/stand_in:headers",
        ],
    )
    for name, source in PROGRAMS.items()
]

# A test under the stand-in driver fails if it cannot open the device, or launches no kernel.
STAND_IN = "LD_LIBRARY_PATH=$PWD/tests/support/stand_in VOXGRAD_DEVICE=cuda STAND_IN_REQUIRE_LAUNCH=1 VOXGRAD_CUDA_SELF_TEST=0"

[
    command_test(
        name = name,
        command = "PATH=tests/kernels/cuda/bin:tests:tests/nn/replica:$PATH %s %s" % (STAND_IN, run),
        data = [
            ":bin/" + program if program in PROGRAMS else "//tests%s:%s" % ("/nn/replica" if program == "test_ranks" else "", program),
            "//tests/support/stand_in:libcublas.so.13",
            "//tests/support/stand_in:libcuda.so.1",
            "//tests/support/stand_in:libnccl.so.2",
        ],
        needs_from_cuda = "lib64/libnvrtc.so" if "VOXGRAD_CUDA_NVRTC=1" in run else "",
        tags = ["sample"] if name == "test_cuda_kernels" else [],  # see tests/BUILD
    )
    for name, run in RUNS.items()
    for program in [word for word in run.split(" ") if "=" not in word][:1]
]

[
    command_test(
        name = name,
        command = "tests/kernels/cuda/check-ptx " + check,
        data = [
            "check-ptx",
            "//kernels/cuda:device_code",
            "//kernels/cuda:hash-tokens",
        ],
        tags = ["sample"],
    )
    for name, check in {
        "ptx_hash_ignores_only_layout": "hash",
        "ptx_matches_its_source": "sources",
    }.items()
]

command_test(
    name = "cuda_gpu_check",
    command = "LD_LIBRARY_PATH=$PWD/tests/support/stand_in VOXGRAD_CUDA_NVRTC=0 tests/kernels/cuda/test-gpu-check bench",
    data = [
        "gpu-check",
        "test-gpu-check",
        "verdicts.awk",
        "//kernels/cuda:device_code",
        "//bench:vg-bench",
        "//tests/support/stand_in:libcublas.so.13",
        "//tests/support/stand_in:libcuda.so.1",
    ],
)

command_test(
    name = "ptx_assembles",
    command = "tests/kernels/cuda/check-ptx assemble bench/vg-bench",
    data = [
        "check-ptx",
        "//bench:vg-bench",
        "//kernels/cuda:device_code",
    ],
)

load(":variant.bzl", "variant")

variant(
    name = "portable",
    srcs = glob(["portable_*.c"]),
)

variant(
    name = "avx2",
    srcs = glob(["x86_64/avx2_*.c"]),
    copts = [
        "-mavx2",
        "-mfma",
    ],
    cpu = "//bazel:x86_64",
)

AVX512 = [
    "-mavx512f",
    "-mfma",
]

variant(
    name = "avx512",
    srcs = glob(["x86_64/avx512_f*.c"]),
    copts = AVX512,
    cpu = "//bazel:x86_64",
)

variant(
    name = "avx512_vnni",
    srcs = [
        "x86_64/avx512_int16.c",
        "x86_64/avx512_q4k.c",
    ],
    copts = AVX512 + [
        "-mavx512bw",
        "-mavx512vnni",
    ],
    cpu = "//bazel:x86_64",
)

# Otherwise GCC moves loads up until the sums spill. Clang ignores the flag.
NEON = [
    "-fno-schedule-insns",
    "-Wno-ignored-optimization-argument",
]

variant(
    name = "neon",
    srcs = glob(
        ["aarch64/neon_*.c"],
        exclude = ["*/*_q4k.c"],
    ),
    copts = NEON,
    cpu = "//bazel:aarch64",
)

variant(
    name = "neon_dotprod",
    srcs = ["aarch64/neon_q4k.c"],
    copts = NEON + ["-march=armv8.2-a+dotprod"],
    cpu = "//bazel:aarch64",
)

package(default_visibility = ["//visibility:public"])

constraint_setting(name = "cpu")

[
    constraint_value(
        name = name,
        constraint_setting = ":cpu",
    )
    for name in "aarch64 arm arm64 arm64e armv7 mips64 ppc riscv64 s390x x86_32 x86_64".split(" ")
]

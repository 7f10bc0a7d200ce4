package(default_visibility = ["//:__subpackages__"])

config_setting(
    name = "x86_64",
    constraint_values = ["@platforms//cpu:x86_64"],
)

config_setting(
    name = "aarch64",
    constraint_values = ["@platforms//cpu:aarch64"],
)

config_setting(
    name = "debug",
    values = {"compilation_mode": "dbg"},
)

exports_files(["exports.lds"])

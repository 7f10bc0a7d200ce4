"""A repository that names this machine's CPU."""

def _detect(ctx):
    ctx.file("BUILD")
    ctx.file("cpu.bzl", "CPU = %r" % ctx.os.arch.replace("amd64", "x86_64"))

detect = repository_rule(implementation = _detect)

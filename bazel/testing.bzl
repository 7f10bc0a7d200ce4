"""Rules for tests that run other programs. They need no rule set beyond Bazel's own."""

def _runfiles_of(ctx, targets, files = []):
    runfiles = ctx.runfiles(files = files)
    for target in targets:
        info = target[DefaultInfo]
        runfiles = runfiles.merge(ctx.runfiles(transitive_files = info.files)).merge(info.default_runfiles)
    return runfiles

def _program_folder(ctx):
    links = []
    for program in ctx.files.programs:
        link = ctx.actions.declare_file(ctx.label.name + "/" + program.basename)
        ctx.actions.symlink(output = link, target_file = program, is_executable = True)
        links.append(link)
    return DefaultInfo(files = depset(links), runfiles = _runfiles_of(ctx, ctx.attr.programs, links))

program_folder = rule(
    doc = "Links programs into one folder, which is named as the target.",
    implementation = _program_folder,
    attrs = {"programs": attr.label_list()},
)

_SCRIPT = """#!/bin/sh
cuda=${{CUDA_HOME:-/usr/local/cuda}}
({command})
status=$?
[ $status -eq 77 ] || exit $status
echo "[  SKIPPED ] {name}"
"""

def _command_test(ctx):
    command = ctx.attr.command
    if ctx.attr.needs_from_cuda:
        command = '[ -e "$cuda/%s" ] || exit 77; %s' % (ctx.attr.needs_from_cuda, command)
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, _SCRIPT.format(command = command, name = ctx.label.name), is_executable = True)
    return DefaultInfo(executable = script, runfiles = _runfiles_of(ctx, ctx.attr.data))

command_test = rule(
    doc = "Runs a shell command among its data, laid out as in the checkout. Status 77 is a skip.",
    implementation = _command_test,
    attrs = {
        "command": attr.string(mandatory = True, doc = "In it, $cuda is the CUDA toolkit's folder."),
        "data": attr.label_list(allow_files = True),
        "needs_from_cuda": attr.string(doc = "A file of the toolkit, without which the test is skipped."),
    },
    test = True,
)

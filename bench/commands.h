// The subcommands of vg-bench. Each gets as many arguments as its row in main.c says, then its optional
// ones and NULL, and returns the exit status. An error left on the context is printed for it, and
// makes the status EXIT_FAILURE.
#ifndef VG_BENCH_COMMANDS_H
#define VG_BENCH_COMMANDS_H

#include <stdlib.h>

#include "voxgrad/voxgrad.h"

enum { EXIT_USAGE = 2 };

int conv_command(vg_context *ctx, char **arguments);
int frozen_command(vg_context *ctx, char **arguments);
int error_command(vg_context *ctx, char **arguments);
int rms_command(vg_context *ctx, char **arguments);
int step_command(vg_context *ctx, char **arguments);
int profile_command(vg_context *ctx, char **arguments);
int infer_command(vg_context *ctx, char **arguments);
int onnx_command(vg_context *ctx, char **arguments);
int onnx_step_command(vg_context *ctx, char **arguments);
int resnet_command(vg_context *ctx, char **arguments);
int op_command(vg_context *ctx, char **arguments);
int gemv_command(vg_context *ctx, char **arguments);
int grid_command(vg_context *ctx, char **arguments);
int losses_command(vg_context *ctx, char **arguments);
int gpu_command(vg_context *ctx, char **arguments);
int gpu_step_command(vg_context *ctx, char **arguments);
int ptx_command(vg_context *ctx, char **arguments);

#endif

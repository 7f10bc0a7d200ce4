// vg-bench: picks a subcommand and reports how it ended.
#include <string.h>

#include "bench/commands.h"

static int info_command(vg_context *ctx, char **arguments) {
    (void)arguments;
    printf("%s %s %s %d\n", vg_version(), vg_device_name(ctx), vg_isa_name(ctx), vg_thread_count(ctx));
    return EXIT_SUCCESS;
}

static int check_command(vg_context *ctx, char **arguments) {
    (void)arguments;
    return vg_check_gpu(ctx, stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

typedef struct command {
    const char *name, *arguments;
    int argument_count;
    int (*run)(vg_context *ctx, char **arguments);
    const char *help;
    int most_optional; // further arguments, which the command checks itself
} command;

static const command COMMANDS[] = {
    {"conv", " FILE", 1, conv_command,
     "    Times the three passes of each Conv3d in FILE, whose lines have the columns\n"
     "      name  batch cin cout input    kernel stride pad   dilation groups\n"
     "      first 2     1   16   40x56x40 3x3x3  1x1x1  1x1x1 1x1x1    1\n"
     "    Prints for each: name forward_ms input_grad_ms weight_grad_ms\n",
     0},
    {"frozen", " FILE", 1, frozen_command,
     "    Times forward plus input gradient of the same layers. Prints for each: name f32_ms q4k_ms ratio\n",
     0},
    {"error", " FILE", 1, error_command,
     "    Measures each family of algorithms on the same layers: the largest error in f32, over the largest\n"
     "    result in f64. Prints for each: name family forward input_grad weight_grad\n",
     0},
    {"rms", " FILE", 1, rms_command,
     "    Measures the RMS error of the same layers in VOXGRAD_PRECISION, over the RMS of the result in f64:\n"
     "    for inputs after a ReLU or around 1,000, and for gradients spread over six orders of magnitude.\n"
     "    Prints for each: name data forward input_grad weight_grad\n",
     0},
    {"step", " WIDTH LEVELS BATCH DxHxW [--checkpoint | --lora RANK]", 4, step_command,
     "    Times one training step of a U-Net: soft Dice plus cross-entropy, then AdamW.\n"
     "    With --checkpoint, backward computes most activations again, to save memory.\n"
     "    With --lora, all convolutions but the head are frozen in Q4_K, and adapters of that rank learn.\n"
     "    Prints: step_ms peak_rss_mib rss_before_model_mib\n",
     2},
    {"profile", " WIDTH LEVELS BATCH DxHxW", 4, profile_command,
     "    Prints the time of each kernel in that step, after one step to warm up.\n", 0},
    {"infer", " WIDTH LEVELS BATCH DxHxW [--q4k]", 4, infer_command,
     "    Times that U-Net's forward pass without gradients. Prints the same.\n", 1},
    {"onnx", " FILE [DxHxW]", 1, onnx_command,
     "    Times the forward pass of the network in FILE, on random inputs of this size or else of the size\n"
     "    that it declares. Prints the same.\n",
     1},
    {"onnx-step", " FILE [--lora RANK]", 1, onnx_step_command,
     "    Times that step for the segmentation network in FILE, at its declared size. Prints the same.\n", 2},
    {"resnet", " BATCH DxHxW", 2, resnet_command,
     "    Times one training step of a ResNet-18: cross-entropy, then AdamW. Prints the same.\n", 0},
    {"op", "", 0, op_command,
     "    Times sums and products of 2x2 tensors, with recording and freeing them.\n"
     "    Prints, per op: forward_us backward_us\n",
     0},
    {"gemv", " ROWS COLS BATCH MATRICES", 4, gemv_command,
     "    Times BATCH inputs through a Q4_K matrix, cycling over MATRICES of them. Prints: ms_per_matrix\n", 0},
    {"grid", " CHANNELS BATCH DxHxW", 3, grid_command,
     "    Times vg_grid_sample on a volume that is turned a little, alone and with both gradients.\n"
     "    Prints: forward_ms forward_and_backward_ms\n",
     0},
    {"losses", " WIDTH LEVELS FOLDER f32|f64 adamw|one-cycle|sgd", 5, losses_command,
     "    Trains that U-Net from FOLDER/weights.safetensors, one step for each pair of tensors images.N\n"
     "    and labels.N in FOLDER/batches.safetensors. Prints each step's loss.\n",
     0},
    {"ptx", " ALGORITHM f32|f64 SM CIN COUT KERNEL STRIDE PAD DILATION GROUPS", 10, ptx_command,
     "    Prints the PTX of im2col3d, direct3d, col2im3d or wgrad3d for one layer and SM version, as in\n"
     "      vg-bench ptx direct3d f32 90 16 32 3x3x3 1x1x1 1x1x1 1x1x1 1\n",
     0},
    {"gpu", "", 0, gpu_command, "    Names the GPU and its narrowest precision, or fails if none is in use.\n",
     0},
    {"gpu-step", " WIDTH LEVELS BATCH DxHxW STEPS", 5, gpu_step_command,
     "    Takes that many steps of `step` on a GPU. The peak is of the host's and the device's pools "
     "together.\n"
     "    Prints: fastest_step_ms first_step_s peak_mib last_loss\n",
     0},
    {"check", "", 0, check_command, "    Prints the report of `voxgrad devices --check`.\n", 0},
    {"info", "", 0, info_command, "    Prints: version device instruction_set threads\n", 0},
};
enum { COMMAND_COUNT = sizeof COMMANDS / sizeof *COMMANDS };

static void print_help(FILE *stream) {
    fputs("Usage:\n", stream);
    for (int i = 0; i < COMMAND_COUNT; i++)
        fprintf(stream, "  vg-bench %s%s\n%s\n", COMMANDS[i].name, COMMANDS[i].arguments, COMMANDS[i].help);
    fputs("A time is the best of several runs after a warm-up. The VOXGRAD_* variables apply.\n", stream);
}

static int run_command(const command *chosen, char **arguments) {
    vg_context *ctx = vg_context_create(NULL);
    int status = vg_ok(ctx) ? chosen->run(ctx, arguments) : EXIT_FAILURE;
    // Such a time would not be that of the kernels which were meant.
    if (strstr(vg_device_note(ctx), "self-test")) vg_fail(ctx, VG_ERROR_VERIFY, "%s", vg_device_note(ctx));
    if (!vg_ok(ctx)) {
        fprintf(stderr, "vg-bench: %s\n", vg_error_message(ctx));
        status = EXIT_FAILURE;
    }
    vg_context_destroy(ctx);
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    fputs("vg-bench: the results could not be written\n", stderr);
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") != 0 && strcmp(argv[i], "-h") != 0) continue;
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    for (const command *row = COMMANDS; argc > 1 && row < COMMANDS + COMMAND_COUNT; row++) {
        if (strcmp(argv[1], row->name) != 0) continue;
        const int optional = argc - 2 - row->argument_count;
        int status = optional >= 0 && optional <= row->most_optional ? run_command(row, argv + 2) : EXIT_USAGE;
        if (status == EXIT_USAGE) fprintf(stderr, "Usage: vg-bench %s%s\n", row->name, row->arguments);
        return status;
    }
    if (argc > 1) fprintf(stderr, "vg-bench: there is no command \"%s\"\n", argv[1]);
    print_help(stderr);
    return EXIT_USAGE;
}

// An input is a byte and then what a user types or edits: the arguments of train or finetune, one a line; a
// run's log.csv; or a pattern of parameters.
#include <getopt.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "cli/run_log.h"
#include "cli/train_settings.h"
#include "tests/robustness/fuzz/harness.h"

enum { TRAIN, FINETUNE, LOG, PATTERN, KINDS, MOST_ARGUMENTS = 64, STEPS = 3 };

static vg_module *model;
static FILE *sink;

// A mistake in the arguments ends the program, so the linker sends exit here.
static jmp_buf *on_exit_go_to;
static int exit_status;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
_Noreturn void __real_exit(int status);

_Noreturn void __wrap_exit(int status) {
    if (!on_exit_go_to) __real_exit(status);
    exit_status = status;
    longjmp(*on_exit_go_to, 1);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void prepare(vg_context *ctx) {
    static const char rows[] = "step,loss,learning_rate,seconds,held_out_dice,held_out_dice_1\n"
                               "1,1.5,0.001,0.25,,\n2,nan,0.002,0.5,0.7500,0.75\r\n3,1,";
    static const char *const seeds[KINDS] = {
        "data\n--out\nrun\n--fold\nall\n--steps=9\n--batch\n2\n--patch\n8x8x16\n--rate\n1e-3\n--seed\n0\n--"
        "classes\n"
        "3\n--flips\nxz\n--memory\n0.5\n--width\n4\n--levels\n2\n--spacing\n3x1.5x1\n--window\n-57,164\n--"
        "overwrite",
        "model\ndata\n--out\nrun\n--rank\n2\n--float\n--resume\n--no-augment\n--save-every\n5\n--json\n"
        "--axes\nxyz\n--orientation\nLIA\n--spacing\n1x1x2\n--intensities\nwindow:-57,164,99,39\n--flips\nx\n--"
        "help",
        rows, "head | down.*.weight|*.bias"};
    for (int kind = 0; kind < KINDS; kind++) add_seed(kind, bytes_of_text(seeds[kind]), NO_BYTES);
    model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 1, .levels = 2});
    sink = fopen("/dev/null", "w");
    require(sink);
}

static void apply_arguments(int count, char **words, bool finetuning) {
    vg_plan plan = {.channels = 2};
    train_settings given = read_train_settings(count, words, finetuning);
    override_plan(&given, &plan);
    require(given.data && *given.out && given.memory >= 0 && plan.steps >= 0);
}

static void read_words(char *text, bool finetuning) {
    char *words[MOST_ARGUMENTS + 1] = {"train"};
    int count = 1;
    while (text && count < MOST_ARGUMENTS) words[count++] = strsep(&text, "\n");
    FILE *const out = stdout, *const err = stderr;
    jmp_buf end;
    stdout = stderr = sink;
    on_exit_go_to = &end;
    optind = exit_status = 0;
    if (!setjmp(end)) apply_arguments(count, words, finetuning);
    on_exit_go_to = NULL;
    stdout = out;
    stderr = err;
    require(exit_status == 0 || exit_status == 2);
}

// Whatever a run's log holds, a row that is added to it can be read. The text also serves as the name of a
// class.
static void resume_log(vg_context *ctx, bytes content, const char *name) {
    write_file("log.csv", content);
    if (has_foreign_log(".")) return;
    run_log log = open_log(ctx, ".", STEPS - 1, VG_TASK_SEGMENTATION, 2);
    append_row(&log, &(log_row){.step = STEPS});
    draw_curves(&log, STEPS, (const char *[VG_MAX_CLASSES]){name});
    log_row last = {0};
    rewind_log(&log);
    for (log_row row; next_row(&log, &row);) last = row;
    require(last.step == STEPS && fclose(log.file) == 0);
}

void try_input(vg_context *ctx, bytes input) {
    unsigned kind = take_byte(&input) % KINDS;
    char *text = strndup((const char *)input.data, input.size);
    if (kind == LOG)
        resume_log(ctx, input, text);
    else if (kind == PATTERN)
        check_outcome(ctx, vg_module_set_trainable(model, text, true));
    else
        read_words(text, kind == FINETUNE);
    free(text);
}

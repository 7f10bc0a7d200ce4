#include "program.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

_Noreturn void refuse(const char *option, const char *wanted, const char *text) {
    fprintf(stderr, "%s: %s needs %s, but got \"%s\"; see --help\n", program_invocation_short_name, option,
            wanted, printable(text).text);
    exit(2);
}

int64_t whole_number(const char *option, int64_t least, int64_t most) {
    char *end, wanted[80];
    int64_t value = strtoll(optarg, &end, 10);
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, least, most);
    if (end == optarg || *end || value < least || value > most) refuse(option, wanted, optarg);
    return value;
}

double positive_number(const char *option) {
    char *end;
    double value = strtod(optarg, &end);
    if (*end || !isfinite(value) || value <= 0) refuse(option, "a positive number", optarg);
    return value;
}

void read_patch(int64_t patch[3]) {
    char *rest = optarg;
    for (int axis = 0; axis < 3; axis++) {
        patch[axis] = strtoll(rest, &rest, 10);
        if (patch[axis] < 1 || patch[axis] > 4096 || *rest++ != (axis < 2 ? 'x' : '\0'))
            refuse("--patch", "three sizes from 1 to 4096, as in 40x56x40", optarg);
    }
}

const char *last_argument(int argc, char **argv, const char *wanted) {
    if (argc - optind > 1) refuse("the command", wanted, argv[optind + 1]);
    return optind < argc ? argv[optind] : NULL;
}

void *allocate(vg_context *ctx, int64_t count, size_t size) {
    void *memory = vg_ok(ctx) ? calloc((size_t)count + 1, size) : NULL;
    if (!memory) vg_fail(ctx, VG_ERROR_MEMORY, "out of memory for %" PRId64 " values", count);
    return memory;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

enum { MARKS = 20 };

void erase_bar(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

void draw_bar(double share) {
    static const char bar[2 * MARKS + 1] = "====================                    ";
    erase_bar();
    fprintf(stderr, "[%.*s] ", MARKS, bar + MARKS - (int)(fmin(share, 1) * MARKS));
}

void show_progress(int64_t done, int64_t steps, double loss, double seconds_per_step) {
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && done * MARKS / steps == (done - 1) * MARKS / steps) return;
    if (terminal) draw_bar((double)done / (double)steps);
    long long left = llround(seconds_per_step * (double)(steps - done));
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f ms/step  %lld:%02lld:%02lld left%s", done,
            steps, loss, 1e3 * seconds_per_step, left / 3600, left / 60 % 60, left % 60,
            terminal && done < steps ? "" : "\n");
}

vg_dataset *warn_about(vg_dataset *dataset) {
    for (const char *line = vg_dataset_warning(dataset); *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        fprintf(stderr, "%s: warning: %.*s\n", program_invocation_short_name, length, line);
        line += length;
    }
    return dataset;
}

void show_device(vg_context *ctx) {
    if (strcmp(vg_device_name(ctx), "cuda") == 0)
        fprintf(stderr, "cuda (%s)\n", vg_device_note(ctx));
    else
        fprintf(stderr, "%s (%s), %d threads\n", vg_device_name(ctx), vg_isa_name(ctx), vg_thread_count(ctx));
}

void warn_about_device(vg_context *ctx) {
    static char told[512];
    const char *note = vg_device_note(ctx);
    if (!strstr(note, "self-test") || strcmp(note, told) == 0) return;
    snprintf(told, sizeof told, "%s", note);
    fprintf(stderr, "%s%s: warning: %s. Please send us the report of `voxgrad devices --check`.\n",
            isatty(STDERR_FILENO) ? "\r\033[K" : "", program_invocation_short_name, note);
}

void make_folder(vg_context *ctx, const char *folder) {
    char inside[PATH_MAX];
    snprintf(inside, sizeof inside, "%s/.", folder);
    bool made = true;
    for (char *slash = inside; made && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        made = mkdir(inside, 0777) == 0 || errno == EEXIST;
        *slash = '/';
    }
    if (!made || access(inside, W_OK) != 0)
        vg_fail(ctx, VG_ERROR_IO, "cannot write to folder %s: %s", folder, strerror(errno));
}

file_path path_in(const char *folder, const char *name) {
    file_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX) path.text[0] = '\0';
    return path;
}

file_path printable(const char *name) {
    file_path shown;
    snprintf(shown.text, sizeof shown.text, "%s", name ? name : "");
    vg_make_printable(shown.text);
    return shown;
}

int finish(vg_context *ctx) {
    warn_about_device(ctx);
    if (fflush(stdout) != 0 || ferror(stdout))
        vg_fail(ctx, VG_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
    bool ok = vg_ranks_meet(ctx);
    // Rank 0 has heard of every error, unless the ranks have lost each other.
    if (!ok && (vg_own_rank(ctx) == 0 || vg_error(ctx) == VG_ERROR_RANKS))
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}

#include "program.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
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

enum { MARKS = 20, FEWEST_MARKS = 8, AROUND_MARKS = sizeof "[] " - 1, USUAL_COLUMNS = 80 };

void erase_bar(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

// A line that wraps cannot be erased, and some terminals wrap as soon as their last column is filled. The width
// is asked for each time, since a window may be resized.
static int room_in_terminal(void) {
    struct winsize size;
    return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1;
}

static void draw_marks(double share, int room) {
    static const char bar[2 * MARKS + 1] = "====================                    ";
    const int marks = room - AROUND_MARKS < MARKS ? room - AROUND_MARKS : MARKS;
    if (marks >= FEWEST_MARKS) fprintf(stderr, "[%.*s] ", marks, bar + MARKS - (int)(fmin(share, 1) * marks));
}

void draw_progress(double share, const char *text) {
    const int room = room_in_terminal();
    erase_bar();
    draw_marks(share, room - (int)strlen(text));
    fprintf(stderr, "%.*s", room, text);
}

// What a line of progress says, in the order in which it is shown.
enum { STEP, LOSS, DICE, PACE, TIME_LEFT, FIGURES };
typedef char figure[64];

// Empties the figures that there is no room for. The pace also gives way to the bar.
static void drop_figures(figure figures[FIGURES], int room) {
    static const int by_importance[] = {DICE, TIME_LEFT, LOSS, PACE};
    room -= (int)strlen(figures[STEP]);
    for (int i = 0; i < FIGURES - 1; i++) {
        char *next = figures[by_importance[i]];
        room -= (int)strlen(next) + (by_importance[i] == PACE ? FEWEST_MARKS + AROUND_MARKS : 0);
        if (room < 0) *next = '\0';
    }
}

void show_progress(int64_t done, int64_t steps, double loss, const char *score_name, double score,
                   double seconds_per_step) {
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && done * MARKS / steps == (done - 1) * MARKS / steps) return;
    long long left = llround(seconds_per_step * (double)(steps - done));
    figure figures[FIGURES] = {""};
    snprintf(figures[STEP], sizeof(figure), "step %" PRId64 "/%" PRId64, done, steps);
    snprintf(figures[LOSS], sizeof(figure), "  loss %.4f", loss);
    if (!isnan(score)) snprintf(figures[DICE], sizeof(figure), "  %s %.3f", score_name, score);
    snprintf(figures[PACE], sizeof(figure), "  %.0f ms/step", 1e3 * seconds_per_step);
    snprintf(figures[TIME_LEFT], sizeof(figure), "  %lld:%02lld:%02lld left", left / 3600, left / 60 % 60,
             left % 60);
    if (terminal) drop_figures(figures, room_in_terminal());
    char line[sizeof figures];
    snprintf(line, sizeof line, "%s%s%s%s%s", figures[STEP], figures[LOSS], figures[DICE], figures[PACE],
             figures[TIME_LEFT]);
    if (!terminal) {
        fprintf(stderr, "%s\n", line);
        return;
    }
    draw_progress((double)done / (double)steps, line);
    if (done == steps) fputc('\n', stderr);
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
    if (fflush(stdout) != 0) vg_fail(ctx, VG_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
    // By now, errno no longer tells why an earlier write has failed.
    if (ferror(stdout))
        vg_fail(ctx, VG_ERROR_IO, "cannot write to standard output: it is closed, or its disk is full");
    bool ok = vg_ranks_meet(ctx);
    // Rank 0 has heard of every error, unless the ranks have lost each other.
    if (!ok && (vg_own_rank(ctx) == 0 || vg_error(ctx) == VG_ERROR_RANKS))
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok ? 0 : 1;
}

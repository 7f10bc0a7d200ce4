#include "run_log.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char header[] = "step,loss,learning_rate,seconds,held_out_";
static const char *const scores[] = {
    [VG_TASK_SEGMENTATION] = "dice", [VG_TASK_CLASSIFICATION] = "auc", [VG_TASK_REGRESSION] = "mae"};

// The columns that follow go by the classes' numbers, since a spreadsheet might take a name for a formula.
#define CLASS_COLUMN ",held_out_dice_%" PRId64

enum { LONGEST_LINE = 32 * VG_MAX_CLASSES };

static void check(const run_log *log, bool succeeded) {
    if (!succeeded) vg_fail(log->ctx, VG_ERROR_IO, "cannot write %s/log.csv: %s", log->folder, strerror(errno));
}

// Reads the whole first line, and gives its start without the byte order mark that a spreadsheet may add.
static const char *read_header(FILE *file, char line[LONGEST_LINE]) {
    size_t length = 0;
    for (int next = 0; next != '\n' && (next = getc(file)) != EOF;)
        if (length < LONGEST_LINE - 1) line[length++] = (char)(next ? next : '?');
    line[length] = '\0';
    return strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? line + 3 : line;
}

static bool skip_start(const char **text, const char *start) {
    bool matches = strncmp(*text, start, strlen(start)) == 0;
    if (matches) *text += strlen(start);
    return matches;
}

int64_t rewind_log(const run_log *log) {
    char line[LONGEST_LINE], column[48];
    rewind(log->file);
    const char *rest = read_header(log->file, line);
    int64_t classes = 0;
    if (!skip_start(&rest, header) || !skip_start(&rest, scores[log->task])) return 0;
    for (; classes < VG_MAX_CLASSES; classes++) {
        snprintf(column, sizeof column, CLASS_COLUMN, classes + 1);
        if (!skip_start(&rest, column)) break;
    }
    return classes;
}

// NaN if the field after `*rest` is empty or missing.
static double next_number(char **rest) {
    if (**rest != ',') return NAN;
    const char *start = ++*rest;
    double number = strtod(start, rest);
    return *rest == start ? NAN : number;
}

bool next_row(const run_log *log, log_row *row) {
    char line[LONGEST_LINE], *rest = line;
    if (!fgets(line, sizeof line, log->file) || !strchr(line, '\n')) return false;
    row->step = strtoll(line, &rest, 10);
    double *columns[] = {&row->loss, &row->learning_rate, &row->seconds, &row->dice};
    for (int i = 0; i < 4; i++) *columns[i] = next_number(&rest);
    for (int64_t c = 0; c < log->classes; c++) row->class_dice[c] = next_number(&rest);
    return row->step > 0;
}

// A run that is killed at once leaves only part of the header. A user or a later version may add columns.
bool has_foreign_log(const char *folder) {
    FILE *file = fopen(path_in(folder, "log.csv").text, "re");
    if (!file) return errno != ENOENT;
    char line[LONGEST_LINE];
    const char *start = read_header(file, line);
    bool foreign = ferror(file) || strncmp(start, header, strnlen(start, strlen(header))) != 0;
    fclose(file);
    return foreign;
}

static void write_header(const run_log *log) {
    fprintf(log->file, "%s%s", header, scores[log->task]);
    for (int64_t c = 1; c <= log->classes; c++) fprintf(log->file, CLASS_COLUMN, c);
    fputc('\n', log->file);
}

run_log open_log(vg_context *ctx, const char *folder, int64_t done, vg_task task, int64_t classes) {
    run_log log = {ctx, folder, vg_ok(ctx) ? fopen(path_in(folder, "log.csv").text, "a+e") : NULL,
                   .last_dice = NAN, task};
    check(&log, log.file);
    if (!log.file) return log;
    off_t kept = 0;
    const int64_t columns = rewind_log(&log);
    for (log_row row; next_row(&log, &row) && row.step <= done;) {
        kept = ftello(log.file);
        if (!isnan(row.dice)) log.last_dice = row.dice;
    }
    log.classes = kept ? columns : classes;
    check(&log, fseeko(log.file, 0, SEEK_END) == 0 && ftruncate(fileno(log.file), kept) == 0);
    if (kept == 0) write_header(&log);
    return log;
}

static void write_dice(const run_log *log, double dice) {
    fputc(',', log->file);
    if (!isnan(dice)) fprintf(log->file, log->task == VG_TASK_REGRESSION ? "%.5g" : "%.4f", dice);
}

void append_row(const run_log *log, const log_row *row) {
    if (!vg_ok(log->ctx)) return;
    fseeko(log->file, 0, SEEK_END);
    fprintf(log->file, "%" PRId64 ",%.9g,%.6g,%.4f", row->step, row->loss, row->learning_rate, row->seconds);
    write_dice(log, row->dice);
    for (int64_t c = 0; c < log->classes; c++) write_dice(log, row->class_dice[c]);
    check(log, fputc('\n', log->file) != EOF && fflush(log->file) == 0);
}

void sync_log(const run_log *log) {
    if (vg_ok(log->ctx))
        check(log, fflush(log->file) == 0 && (fsync(fileno(log->file)) == 0 || errno == EINVAL));
}

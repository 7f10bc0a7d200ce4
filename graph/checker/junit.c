#include "graph/checker/junit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "graph/list.h"
#include "os/clock.h"
#include "os/files.h"

typedef enum outcome { PASSED, FAILED, BROKEN } outcome;

typedef struct test_case {
    vg_shown_name name, message;
    outcome end;
    double seconds;
} test_case;

struct vg_junit {
    vg_context *ctx;
    char path[VG_PATH_BYTES];
    vg_shown_name name;
    vg_list cases;
    double last_report; // by vg_seconds
    bool lacks_a_case;  // for want of memory
};

// The text has no control characters. Of all others, XML cannot hold U+FFFE and U+FFFF.
static void print_text(FILE *stream, const char *text) {
    for (; *text; text++) {
        if (strncmp(text, "\xEF\xBF\xBE", 3) == 0 || strncmp(text, "\xEF\xBF\xBF", 3) == 0) {
            fputc('?', stream);
            text += 2;
        } else if (strchr("&<>\"", *text)) {
            fprintf(stream, "&#%d;", *text);
        } else {
            fputc(*text, stream);
        }
    }
}

static void print_attribute(FILE *stream, const char *key, const char *text) {
    fprintf(stream, " %s=\"", key);
    print_text(stream, text);
    fputc('"', stream);
}

static void print_case(FILE *stream, const vg_junit *junit, const test_case *one) {
    const char *element = (const char *[]){"system-out", "failure", "error"}[one->end];
    fputs("    <testcase", stream);
    print_attribute(stream, "classname", junit->name.text);
    print_attribute(stream, "name", one->name.text);
    vg_print(stream, " time=\"%.3f\"><%s", one->seconds, element);
    if (one->end != PASSED) print_attribute(stream, "message", one->message.text);
    fputc('>', stream);
    print_text(stream, one->message.text);
    fprintf(stream, "</%s></testcase>\n", element);
}

static void print_suite(FILE *stream, const vg_junit *junit, const char *problem) {
    const test_case *cases = junit->cases.items;
    int64_t counts[BROKEN + 1] = {[BROKEN] = *problem != '\0'};
    double seconds = 0;
    for (int64_t i = 0; i < junit->cases.count; i++) counts[cases[i].end]++, seconds += cases[i].seconds;
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite", stream);
    print_attribute(stream, "name", junit->name.text);
    vg_print(stream, " tests=\"%" PRId64 "\" failures=\"%" PRId64 "\" errors=\"%" PRId64 "\" time=\"%.3f\">\n",
             counts[PASSED] + counts[FAILED] + counts[BROKEN], counts[FAILED], counts[BROKEN], seconds);
    for (int64_t i = 0; i < junit->cases.count; i++) print_case(stream, junit, &cases[i]);
    if (*problem) print_case(stream, junit, &(test_case){{"the suite"}, vg_show_name(problem), BROKEN, 0});
    fputs("  </testsuite>\n</testsuites>\n", stream);
}

static void write_file(const vg_junit *junit, const char *problem) {
    char *text = NULL;
    size_t length = 0;
    FILE *stream = vg_open_memory_stream(&text, &length);
    if (stream) print_suite(stream, junit, problem);
    if (!stream || fclose(stream) != 0 || !vg_write_small_file(junit->path, text, length, 0666))
        vg_fail(junit->ctx, VG_ERROR_IO, "gradcheck_suite: cannot write %s: %s", junit->path, strerror(errno));
    free(text);
}

vg_junit *vg_junit_begin(vg_context *ctx, const char *path, const char *name) {
    vg_junit start = {ctx, .name = vg_show_name(name), .last_report = vg_seconds()};
    if (snprintf(start.path, sizeof start.path, "%s", path) >= (int)sizeof start.path) {
        vg_fail(ctx, VG_ERROR_IO, "gradcheck_suite: the path for JUnit XML has over %d bytes",
                VG_PATH_BYTES - 1);
        return NULL;
    }
    // The file is renamed into place, which would replace a link, a pipe or a device.
    const vg_path_kind kind = vg_inspect_path(path).kind;
    if (kind != VG_PATH_NOTHING && (kind != VG_PATH_FILE || !vg_resolve_path(path, start.path))) {
        vg_fail(ctx, VG_ERROR_IO, "gradcheck_suite: JUnit XML needs a regular file, but %s is none", path);
        return NULL;
    }
    write_file(&start, vg_ok(ctx) ? "the program stopped before the suite's end" : vg_error_message(ctx));
    vg_junit *junit = vg_ok(ctx) ? vg_take_record(ctx, sizeof *junit, "gradcheck_suite") : NULL;
    if (junit) *junit = start;
    return junit;
}

void vg_junit_add(vg_junit *junit, const char *name, const vg_gradcheck_result *result) {
    if (!junit) return;
    vg_context *ctx = junit->ctx;
    const double now = vg_seconds();
    const bool has_run = vg_ok(ctx) && result->verdict != VG_GRADCHECK_ERROR;
    const test_case one = {vg_show_name(name),
                           vg_show_name(vg_ok(ctx) ? result->message : vg_error_message(ctx)),
                           vg_ok(ctx) && result->passed ? PASSED
                           : has_run                    ? FAILED
                                                        : BROKEN,
                           now - junit->last_report};
    junit->last_report = now;
    vg_clear_error(ctx);
    test_case *added = VG_LIST_ADD(ctx, &junit->cases, test_case);
    if (added) *added = one;
    junit->lacks_a_case |= !added;
}

void vg_junit_end(vg_junit *junit, const char *problem) {
    if (!junit) return;
    vg_context *ctx = junit->ctx;
    if (junit->lacks_a_case)
        vg_fail(ctx, VG_ERROR_MEMORY, "gradcheck_suite: no memory was left to keep a result");
    write_file(junit, junit->lacks_a_case ? vg_error_message(ctx) : problem);
    vg_list_free(ctx, &junit->cases);
    vg_give_record(ctx, junit, sizeof *junit);
}

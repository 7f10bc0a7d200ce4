// Results as TAP version 13, with the details of a failure in a YAML block.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "graph/checker/junit.h"

// On one line, with a backslash before each of the `special` characters.
static void print_escaped(FILE *stream, const char *text, const char *special) {
    vg_shown_name shown = vg_show_name(text);
    for (const char *next = shown.text; *next; next++) {
        if (strchr(special, *next)) fputc('\\', stream);
        fputc(*next, stream);
    }
}

static void print_text(FILE *stream, const char *key, const char *text) {
    fprintf(stream, "  %s: \"", key);
    print_escaped(stream, text, "\"\\");
    fputs("\"\n", stream);
}

static void print_number(FILE *stream, const char *key, double value) {
    if (isfinite(value))
        vg_print(stream, "  %s: %.17g\n", key, value);
    else
        fprintf(stream, "  %s: %s\n", key, isnan(value) ? ".nan" : value > 0 ? ".inf" : "-.inf");
}

static void print_details(FILE *stream, const vg_context *ctx, const vg_gradcheck_result *result) {
    fputs("  ---\n", stream);
    print_text(stream, "message", vg_ok(ctx) ? result->message : vg_error_message(ctx));
    if (vg_ok(ctx) && result->verdict != VG_GRADCHECK_ERROR) {
        print_text(stream, "input", result->name);
        fprintf(stream, "  index: %" PRId64 "\n", result->index);
        print_number(stream, "analytic", result->analytic);
        print_number(stream, "numeric", result->numeric);
        print_text(stream, "op", result->op);
    }
    fputs("  ...\n", stream);
}

static void bail_out(vg_gradcheck_suite *suite) {
    vg_junit_end(suite->junit, vg_error_message(suite->context));
    suite->junit = NULL;
    if (!suite->stream) return;
    fputs("Bail out! ", suite->stream);
    print_escaped(suite->stream, vg_error_message(suite->context), "");
    fputc('\n', suite->stream);
    fflush(suite->stream);
    suite->stream = NULL;
}

// A context that starts with an error, such as a missing device, must not be cleared and used all the same.
vg_gradcheck_suite vg_gradcheck_suite_begin_with(vg_context *ctx, FILE *stream, int64_t planned,
                                                 const vg_gradcheck_suite_options *options) {
    const vg_gradcheck_suite_options given = options ? *options : (vg_gradcheck_suite_options){0};
    const char *junit = given.junit ? given.junit : getenv("VOXGRAD_JUNIT");
    vg_gradcheck_suite suite = {ctx, stream, .planned = planned};
    VG_CHECK_RESERVED(ctx, "gradcheck_suite_begin", &given);
    char name[48];
    snprintf(name, sizeof name, "gradcheck.%s.%s", vg_device_name(ctx),
             vg_precision_name(vg_get_precision(ctx)));
    if (junit && *junit) suite.junit = vg_junit_begin(ctx, junit, given.name ? given.name : name);
    if (stream)
        fputs("TAP version 13\n", stream);
    else
        vg_fail(ctx, VG_ERROR_ARGUMENT, "gradcheck_suite_begin: stream is NULL");
    if (!vg_check_int(ctx, "gradcheck_suite_begin", "planned", planned, 0, INT64_MAX) || !vg_ok(ctx))
        bail_out(&suite);
    if (suite.stream && planned) fprintf(suite.stream, "1..%" PRId64 "\n", planned);
    return suite;
}

vg_gradcheck_suite vg_gradcheck_suite_begin(vg_context *ctx, FILE *stream, int64_t planned) {
    return vg_gradcheck_suite_begin_with(ctx, stream, planned, NULL);
}

bool vg_gradcheck_suite_report(vg_gradcheck_suite *suite, const char *name, vg_gradcheck_result result) {
    if (!suite || !suite->stream) return false;
    bool passed = result.passed && vg_ok(suite->context);
    suite->failed += !passed;
    fprintf(suite->stream, "%s %" PRId64 " - ", passed ? "ok" : "not ok", ++suite->reported);
    print_escaped(suite->stream, name ? name : "", "#\\"); // a bare # could make a failure a SKIP or a TODO
    fputc('\n', suite->stream);
    if (!passed) print_details(suite->stream, suite->context, &result);
    fflush(suite->stream);
    vg_junit_add(suite->junit, name ? name : "", &result);
    vg_clear_error(suite->context);
    return passed;
}

int vg_gradcheck_suite_end(vg_gradcheck_suite *suite) {
    if (suite && !vg_ok(suite->context)) bail_out(suite);
    if (!suite || !suite->stream) return EXIT_FAILURE;
    char problem[80] = "";
    if (!suite->planned) fprintf(suite->stream, "1..%" PRId64 "\n", suite->reported);
    if (suite->planned && suite->planned != suite->reported) {
        snprintf(problem, sizeof problem, "planned %" PRId64 " checks, but ran %" PRId64, suite->planned,
                 suite->reported);
        fprintf(suite->stream, "# %s\n", problem);
    } else if (!suite->reported) {
        snprintf(problem, sizeof problem, "no check ran");
    }
    vg_junit_end(suite->junit, problem);
    suite->junit = NULL;
    if (!vg_ok(suite->context)) bail_out(suite);
    if (suite->stream && (fflush(suite->stream) != 0 || ferror(suite->stream)))
        vg_fail(suite->context, VG_ERROR_IO, "gradcheck_suite_end: cannot write to the stream");
    return vg_ok(suite->context) && !*problem && !suite->failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

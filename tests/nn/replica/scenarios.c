#include "tests/nn/replica/scenarios.h"

#include <string.h>

static _Thread_local int failures;

void check_that(bool holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\n", file, line, text);
    failures++;
}

void check_failure(vg_context *ctx, vg_status status, const char *part, const char *file, int line) {
    char text[1200];
    snprintf(text, sizeof text, "rank %d wanted \"%s\", but has \"%s\"", vg_own_rank(ctx), part,
             vg_error_message(ctx));
    check_that(vg_error(ctx) == status && strstr(vg_error_message(ctx), part), text, file, line);
    vg_clear_error(ctx);
}

bool run_scenario(vg_context *ctx, const scenario *which) {
    failures = 0;
    vg_scope scope = vg_scope_begin(ctx);
    which->run(ctx);
    vg_scope_end(scope);
    check_that(vg_ranks_meet(ctx), vg_error_message(ctx), which->name, 0);
    vg_clear_error(ctx);
    return failures == 0;
}

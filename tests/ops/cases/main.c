// vg-cases: finds the case files under a folder and prints a verdict for each.
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/cases/check.h"

enum { EXIT_USAGE = 2 };

static const char SUFFIX[] = ".safetensors";

static const char HELP[] =
    "Usage: vg-cases DIR\n"
    "\n"
    "Runs each .safetensors case in DIR and its subfolders in f32 and f64, forward and backward. Prints\n"
    "\"pass NAME\", \"FAIL NAME why\" or \"unsupported NAME\" for each, and exits with 0 only if all pass.\n"
    "DIR may also be one case. The VOXGRAD_* variables apply.\n"
    "\n"
    "A case's metadata hold `op` and the op's attributes, as PyTorch names them. Its tensors are the inputs\n"
    "in.N, the expected out and, to check gradients, grad_out and the expected grad.N. A result passes if its\n"
    "largest error is at most 5e-5 (f32) or 1e-10 (f64) of the largest expected magnitude.\n";

typedef struct tally {
    int passed, failed, unsupported, unreadable;
} tally;

static bool is_case_name(const char *name) {
    size_t length = strlen(name);
    return length > strlen(SUFFIX) && strcmp(name + length - strlen(SUFFIX), SUFFIX) == 0;
}

// A case is named by its path below the folder, less the suffix, because subfolders reuse file names.
static void run_case(vg_context *ctx, const char *root, const char *path, tally *counts) {
    const char *name = strcmp(path, root) == 0 ? path : path + strlen(root);
    if (name != path && *name == '/') name++;
    int length = (int)(strlen(name) - strlen(SUFFIX));

    check_case(ctx, path);
    if (vg_ok(ctx)) {
        printf("pass %.*s\n", length, name);
        counts->passed++;
    } else if (vg_error(ctx) == VG_ERROR_UNSUPPORTED) {
        printf("unsupported %.*s\n", length, name);
        fprintf(stderr, "vg-cases: %.*s: %s\n", length, name, vg_error_message(ctx));
        counts->unsupported++;
    } else {
        printf("FAIL %.*s %s\n", length, name, vg_error_message(ctx));
        counts->failed++;
    }
    fflush(stdout);
    vg_clear_error(ctx);
}

static void report_unreadable(const char *path, int error, tally *counts) {
    fprintf(stderr, "vg-cases: cannot read \"%s\": %s\n", path, strerror(error));
    counts->unreadable++;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static tally run_folder(vg_context *ctx, char *root) {
    tally counts = {0};
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL, by_name);
    if (!walk) {
        report_unreadable(root, errno, &counts);
        return counts;
    }
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            report_unreadable(entry->fts_path, entry->fts_errno, &counts);
        else if ((kind == FTS_F || kind == FTS_SLNONE) && is_case_name(entry->fts_name))
            run_case(ctx, root, entry->fts_path, &counts);
    }
    if (errno) report_unreadable(root, errno, &counts); // fts_read clears it at the end of a whole walk
    fts_close(walk);
    return counts;
}

static bool all_pass(vg_context *ctx, char *root) {
    if (!vg_ok(ctx)) {
        fprintf(stderr, "vg-cases: %s\n", vg_error_message(ctx));
        return false;
    }
    tally counts = run_folder(ctx, root);
    if (counts.passed + counts.failed + counts.unsupported == 0)
        fprintf(stderr, "vg-cases: found no %s case in \"%s\"\n", SUFFIX, root);
    else
        fprintf(stderr, "vg-cases: %d passed, %d failed, %d unsupported on %s (%s)\n", counts.passed,
                counts.failed, counts.unsupported, vg_device_name(ctx), vg_isa_name(ctx));
    return counts.passed > 0 && counts.failed + counts.unsupported + counts.unreadable == 0;
}

int main(int argc, char **argv) {
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        fputs(HELP, stdout);
        return EXIT_SUCCESS;
    }
    if (argc != 2 || argv[1][0] == '-') {
        fprintf(stderr, "vg-cases: the one argument must be a folder\n%s", HELP);
        return EXIT_USAGE;
    }
    vg_context *ctx = vg_context_create(NULL);
    bool passed = all_pass(ctx, argv[1]);
    vg_context_destroy(ctx);
    if (ferror(stdout)) fputs("vg-cases: the results could not be written\n", stderr);
    return passed && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

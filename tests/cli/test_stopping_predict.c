// What `voxgrad predict` reports when something ends it early.
#include <jansson.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define PREDICT(...)                                                                      \
    (const char *[]) {                                                                    \
        "voxgrad", "predict", in_folder("run").text, in_folder("imagesTr").text, "--out", \
            in_folder("out").text, __VA_ARGS__, NULL                                      \
    }

static void make_model(vg_context *ctx, const char *folder) {
    make_scan_folder(ctx, folder);
    expect_outcome(RUN("voxgrad", "train", in_folder("").text, "--out", in_folder("run").text, "--width", "1",
                       "--levels", "1", "--patch", "2x2x2", "--steps", "1", "--fold", "all"),
                   0, "", "saved");
}

static void expect_masks(outcome result, int status, size_t count) {
    expect_outcome(result, status, "{", "");
    json_t *root = json_loads(result.out, 0, NULL), *masks = json_object_get(root, "masks");
    assert_true(json_is_array(masks) && json_array_size(masks) == count);
    json_decref(root);
}

// The second scan has a million windows, so the signal finds it unfinished.
static void each_signal_leaves_the_object_and_the_masks_so_far(void **state) {
    make_model(*state, "signals");
    vg_nifti_write(vg_zeros(*state, VG_U8, VG_SHAPE(101, 101, 101)), in_folder("imagesTr/c1.nii.gz").text,
                   &(vg_nifti_geometry){.spacing = {0.5, 1, 2}});
    static const int signals[] = {SIGHUP, SIGXCPU, SIGTERM};
    for (int i = 0; i < COUNT_OF(signals); i++) {
        remove(in_folder("out/c0.nii.gz").text);
        signal(signals[i], SIG_DFL); // whatever started the tests may ignore it
        const pid_t child = start_program(environ, PREDICT("--json", "--resume"));
        wait_for_file(in_folder("out/c0.nii.gz").text);
        kill(child, signals[i]);
        expect_masks(wait_for_program(child), 128 + signals[i], 1);
    }
}

// The first line on stderr comes before the first scan, and the first on stdout after it.
static void a_closed_pipe_stops_it_and_it_goes_on_later(void **state) {
    make_model(*state, "pipes");
    expect_masks(run_into_closed_pipe(STDERR_FILENO, PREDICT("--json")), 128 + SIGPIPE, 0);
    expect_outcome(run_into_closed_pipe(STDOUT_FILENO, PREDICT("--resume")), 128 + SIGPIPE, "",
                   "stopped after 1 of 6");
    expect_masks(run_program(environ, PREDICT("--json", "--resume")), 0, SCANS - 1);
}

static void a_failure_to_write_still_lists_the_masks(void **state) {
    make_model(*state, "unwritable");
    assert_true(mkdir(in_folder("out").text, 0700) == 0 && mkdir(in_folder("out/c2.nii.gz").text, 0700) == 0);
    const outcome result = run_program(environ, PREDICT("--json", "--overwrite"));
    expect_masks(result, 1, 2);
    expect_outcome(result, 1, "{", "c2.nii.gz: cannot replace it");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_signal_leaves_the_object_and_the_masks_so_far),
        CONTEXT_TEST(a_closed_pipe_stops_it_and_it_goes_on_later),
        CONTEXT_TEST(a_failure_to_write_still_lists_the_masks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

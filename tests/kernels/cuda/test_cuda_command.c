// voxgrad train gives the same run on cuda, with its self-test, as on cpu.
#include <string.h>
#include <unistd.h>

#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"
#include "tests/support/stand_in/attach.h"

enum { STEPS = 3 };

static void train(const char *folder, const char *device, const char *patch, double losses[STEPS]) {
    char name[64], line[256];
    setenv("VOXGRAD_DEVICE", device, 1);
    snprintf(name, sizeof name, "%s-%s", device, patch);
    test_path run = scratch_path(name);
    expect_outcome(RUN("voxgrad", "train", folder, "--out", run.text, "--fold", "all", "--steps", "3",
                       "--width", "4", "--levels", "2", "--patch", patch, "--json"),
                   0, "{", device);
    snprintf(name, sizeof name, "%s-%s/log.csv", device, patch);
    FILE *log = fopen(scratch_path(name).text, "r");
    assert_true(log && fgets(line, sizeof line, log));
    for (int step = 0; step < STEPS; step++) {
        assert_non_null(fgets(line, sizeof line, log));
        losses[step] = strtod(line + strcspn(line, ",") + 1, NULL);
    }
    fclose(log);
}

static void expect_the_same_losses(const char *folder, const char *patch) {
    double on_cpu[STEPS], on_cuda[STEPS];
    train(folder, "cpu", patch, on_cpu);
    train(folder, "cuda", patch, on_cuda);
    for (int step = 0; step < STEPS; step++) {
        assert_true(on_cpu[step] > 0.5);
        expect_near(on_cuda[step], on_cpu[step], 1e-5);
    }
}

static void three_steps_on_generated_scans_match(void **state) {
    make_scan_folder(*state, "scans");
    expect_the_same_losses(in_folder("").text, "4x8x8");
}

static void three_steps_on_hippocampus_scans_match(void **state) {
    (void)state;
    if (!sweep_size(0, 1))
        skip(); // the run ends by predicting a whole scan, which the stand-in takes long over
    expect_the_same_losses(shared_path("data/hippocampus").text, "16x24x16");
}

int main(void) {
    attach_stand_in();
    unsetenv("VOXGRAD_CUDA_SELF_TEST");
    unsetenv("STAND_IN_REQUIRE_LAUNCH"); // only some of the programs that this one starts use the driver
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(three_steps_on_generated_scans_match),
        cmocka_unit_test(three_steps_on_hippocampus_scans_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

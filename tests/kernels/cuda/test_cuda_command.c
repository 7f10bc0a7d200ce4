// The voxgrad command on cuda: it gives the run that cpu gives, waits once in a step, and keeps its kernels.
#include <string.h>
#include <unistd.h>

#include "os/folders.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"
#include "tests/support/stand_in/attach.h"

enum { STEPS = 3 };

static const stand_in_controls *driver;

#define TINY_RUN(...)                                                                                    \
    RUN("voxgrad", "train", in_folder("").text, "--out", in_folder("run").text, "--overwrite", "--fold", \
        "all", "--width", "1", "--levels", "1", "--patch", "6x9x11", "--flips", "none", "--batch", "2",  \
        __VA_ARGS__)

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
    unsetenv("VOXGRAD_CUDA_SELF_TEST");
    train(folder, "cuda", patch, on_cuda);
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", 1);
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

static int64_t number_after(const char *text, const char *words) {
    const char *found = strstr(text, words);
    if (!found) fail_msg("\"%s\" is not in %s", words, text);
    return found ? strtoll(found + strlen(words), NULL, 10) : -1;
}

static int64_t waits_of(outcome result) {
    expect_outcome(result, 0, "", "device    cuda");
    return number_after(result.err, "stand-in stream_waits ") +
           number_after(result.err, "stand-in event_waits ");
}

static void a_step_waits_once_however_many_passes_it_takes(void **state) {
    make_scan_folder(*state, "waits");
    setenv("STAND_IN_REPORT", "1", 1);
    for (int passes = 1; passes <= 2; passes++) {
        const char *memory = passes == 1 ? "1" : "0.0001";
        outcome longer = TINY_RUN("--steps", "6", "--memory", memory);
        assert_int_equal(strstr(longer.err, "several passes") != NULL, passes > 1);
        assert_int_equal(waits_of(longer) - waits_of(TINY_RUN("--steps", "2", "--memory", memory)), 4);
    }
    unsetenv("STAND_IN_REPORT");
}

// The stand-in runs work only when the host waits, so what has run is what was queued before the wait.
static void a_replica_waits_only_once_its_backward_pass_is_queued(void **state) {
    vg_context *ctx = *state;
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 2, .levels = 1});
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 3, 3, 3)), loss = vg_mean(vg_forward(model, x));
    double expected = vg_item(loss);
    stand_in_counters before = driver->counters();
    vg_backward(loss);
    vg_synchronize(ctx);
    int64_t of_backward = driver->counters().launches_run - before.launches_run;

    vg_replica *replica = vg_replicate(model, NULL);
    loss = vg_mean(vg_forward(model, x));
    vg_synchronize(ctx);
    before = driver->counters();
    expect_near(vg_replica_backward(replica, loss, 1), expected, 0);
    assert_int_equal(driver->counters().stream_waits - before.stream_waits, 1);
    assert_true(of_backward > 4 && driver->counters().launches_run - before.launches_run >= of_backward);
}

static void a_step_that_diverges_is_not_saved(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "diverging");
    outcome result = TINY_RUN("--steps", "9", "--rate", "1e30", "--save-every", "1");
    expect_outcome(result, 1, "", "try a lower --rate");
    assert_int_not_equal(access(in_folder("run/checkpoint.safetensors").text, F_OK), 0);
    assert_int_not_equal(access(in_folder("run/model.safetensors").text, F_OK), 0);
}

// With the stand-in, NVRTC if it is installed, and at most two further variables, but no others.
static outcome predict_with(const char *precision, const char *scan, char *first, char *second) {
    char libraries[2048], toolkit[2048];
    snprintf(libraries, sizeof libraries, "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH"));
    snprintf(toolkit, sizeof toolkit, "CUDA_HOME=%s", getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "");
    return run_program(
        (char *[]){libraries, toolkit, "VOXGRAD_DEVICE=cuda", "VOXGRAD_CUDA_SELF_TEST=0", first, second, NULL},
        (const char *[]){"voxgrad", "predict", in_folder("run").text, in_folder(scan).text, "--out",
                         in_folder("masks").text, "--overwrite", "--precision", precision, NULL});
}

// An empty scan ends the command after its opening lines, and before it compiles anything.
static outcome opening_with(char *first, char *second) {
    write_text("empty.nii", "");
    return predict_with("mixed", "empty.nii", first, second);
}

static void the_command_says_what_becomes_of_its_precision(void **state) {
    make_scan_folder(*state, "precisions");
    expect_outcome(TINY_RUN("--steps", "1", "--precision", "mixed"), 0, "",
                   "mixed, but this device computes in tf32");
    expect_outcome(opening_with("STAND_IN_SM=75", NULL), 1, "", "mixed, but this device computes in f32");
}

static bool holds_kernels(const char *folder) {
    vg_listing names;
    bool any = vg_list_names(in_folder(folder).text, &names) && names.count > 0;
    vg_listing_free(&names);
    return any;
}

static void kernels_are_kept_in_the_users_cache_folder(void **state) {
    make_scan_folder(*state, "cached");
    expect_outcome(TINY_RUN("--steps", "1"), 0, "", "precision f32\n");
    outcome homeless = opening_with(NULL, NULL);
    if (strstr(homeless.err, "computes in tf32")) skip(); // there is no NVRTC
    expect_outcome(homeless, 1, "", "precision mixed\nkernels   are compiled");
    expect_outcome(homeless, 1, "", "set VOXGRAD_CUDA_CACHE");
    expect_outcome(opening_with("HOME=/h", "XDG_CACHE_HOME=/x"), 1, "", " in /x/voxgrad\n");
    expect_outcome(opening_with("HOME=/h", "XDG_CACHE_HOME=relative"), 1, "", " in /h/.cache/voxgrad\n");
    expect_outcome(opening_with("HOME=/h", "VOXGRAD_CUDA_CACHE="), 1, "", " in /h/.cache/voxgrad\n");
    expect_outcome(opening_with("XDG_CACHE_HOME=/x", "VOXGRAD_CUDA_CACHE=/k"), 1, "", " in /k\n");

    char home[sizeof(test_path) + 8];
    const char *scan = "imagesTr/c0.nii.gz";
    snprintf(home, sizeof home, "HOME=%s",
             in_folder("empty.nii").text); // a file, in which no folder can be made
    expect_outcome(predict_with("f32", scan, home, "VOXGRAD_CUDA_NVRTC=1"), 0, in_folder("masks").text, "");
    snprintf(home, sizeof home, "HOME=%s", in_folder("home").text);
    expect_outcome(predict_with("f32", scan, home, "VOXGRAD_CUDA_CACHE=0"), 0, in_folder("masks").text, "");
    assert_true(access(in_folder("home").text, F_OK) != 0 && access("0", F_OK) != 0);
    expect_outcome(predict_with("f32", scan, home, NULL), 0, in_folder("masks").text, "");
    assert_true(holds_kernels("home/.cache/voxgrad"));
}

int main(void) {
    driver = attach_stand_in();
    unsetenv("STAND_IN_REQUIRE_LAUNCH"); // only some of the programs that this one starts use the driver
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(three_steps_on_generated_scans_match),
        cmocka_unit_test(three_steps_on_hippocampus_scans_match),
        CONTEXT_TEST(a_step_waits_once_however_many_passes_it_takes),
        CONTEXT_TEST(a_replica_waits_only_once_its_backward_pass_is_queued),
        CONTEXT_TEST(a_step_that_diverges_is_not_saved),
        CONTEXT_TEST(the_command_says_what_becomes_of_its_precision),
        CONTEXT_TEST(kernels_are_kept_in_the_users_cache_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

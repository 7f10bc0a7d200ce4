// What a run keeps when something ends it: a signal, a closed pipe, a case that has changed, or divergence.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define TRAIN(run, ...)                                                                                        \
    (const char *[]) {                                                                                         \
        "voxgrad", "train", in_folder("").text, "--out", in_folder(run).text, "--width", "2", "--levels", "1", \
            "--patch", "4x4x4", __VA_ARGS__, NULL                                                              \
    }
#define ENDLESS "--steps", "100000000"

static outcome run(const char *const *arguments) {
    return run_program(environ, arguments);
}

static bool has_file(const char *name) {
    return access(in_folder(name).text, F_OK) == 0;
}

static int64_t number_after(const char *text, const char *words) {
    const char *found = strstr(text, words);
    if (!found) fail_msg("\"%s\" is not in %s", words, text);
    return found ? strtoll(found + strlen(words), NULL, 10) : -1;
}

static int64_t saved_step(void) {
    return number_after(RUN("voxgrad", "inspect", in_folder("run/checkpoint.safetensors").text).out,
                        "saved     after step ");
}

static void expect_same_models(void) {
    assert_true(same_files(in_folder("run/model.safetensors").text, in_folder("whole/model.safetensors").text));
}

// ---- Streams and signals ----

// The memory is so little that scans go to a file, whose descriptor is the first to stay open.
static void closed_streams_change_neither_the_model_nor_the_log(void **state) {
    make_scan_folder(*state, "closed");
    expect_outcome(run(TRAIN("whole", "--steps", "200", "--memory", "0.00002")), 0, "class ", "");
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    const int streams[][3] = {{CLOSED_STREAM, nowhere, CLOSED_STREAM},
                              {USUAL_STREAM, nowhere, CLOSED_STREAM},
                              {CLOSED_STREAM, CLOSED_STREAM, CLOSED_STREAM}};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        pid_t child = start_with_streams(streams[i],
                                         TRAIN("run", "--steps", "200", "--memory", "0.00002", "--overwrite"));
        // Scores that cannot be printed are still an error.
        assert_int_equal(wait_for_program(child).status, streams[i][1] == CLOSED_STREAM);
        expect_same_models();
        file_bytes log = bytes_of_file(in_folder("run/log.csv").text);
        assert_true(log.size > 0 && !memmem(log.data, log.size, "ms/step", strlen("ms/step")));
    }
    close(nowhere);
}

static pid_t start_endless_run(void) {
    remove(in_folder("run/log.csv").text);
    pid_t child = start_program(environ, TRAIN("run", ENDLESS, "--overwrite"));
    wait_for_file(in_folder("run/log.csv").text);
    return child;
}

static void signals_that_the_system_repeats_save_the_run(void **state) {
    make_scan_folder(*state, "repeated");
    static const int signals[] = {SIGHUP, SIGXCPU, SIGPIPE};
    for (int i = 0; i < COUNT_OF(signals); i++) {
        signal(signals[i], SIG_DFL); // whatever started the tests may ignore it
        pid_t child = start_endless_run();
        for (int repeat = 0; repeat < 20; repeat++) {
            kill(child, signals[i]);
            usleep(200);
        }
        const outcome result = wait_for_program(child);
        expect_outcome(result, 128 + signals[i], "", "add --resume");
        assert_int_equal(saved_step(), number_after(result.err, "stopped and saved after step "));
    }
}

static void under_nohup_a_hangup_is_ignored(void **state) {
    make_scan_folder(*state, "nohup");
    signal(SIGHUP, SIG_IGN);
    pid_t child = start_endless_run();
    signal(SIGHUP, SIG_DFL);
    kill(child, SIGHUP);
    kill(child, SIGTERM);
    expect_outcome(wait_for_program(child), 128 + SIGTERM, "", "stopped and saved");
}

static void a_closed_pipe_saves_the_run(void **state) {
    make_scan_folder(*state, "pipe");
    expect_outcome(run(TRAIN("whole", "--steps", "20")), 0, "class ", "");
    assert_int_equal(run_into_closed_pipe(STDERR_FILENO, TRAIN("run", "--steps", "20")).status, 128 + SIGPIPE);
    expect_outcome(run(TRAIN("run", "--resume")), 0, "class ", "resuming after step 1\n");
    expect_same_models();
}

// ---- Cases that change ----

static void a_case_that_changes_is_named_and_the_run_saved(void **state) {
    // With this seed, neither is in the first step. The last is held out.
    static const char *const files[][2] = {{"labelsTr/c3.nii.gz", "labelsTr/c3.nii.gz has changed"},
                                           {"imagesTr/c3.nii.gz", "imagesTr/c3.nii.gz: cannot open"},
                                           {"labelsTr/c5.nii.gz", "labelsTr/c5.nii.gz has changed"}};
    make_scan_folder(*state, "changed");
    expect_outcome(run(TRAIN("whole", "--steps", "40")), 0, "class ", "");
    for (int i = 0; i < COUNT_OF(files); i++) {
        int gate;
        pid_t child = start_and_hold_run(TRAIN("run", "--steps", "40"), in_folder("run").text, &gate);
        rename_file(files[i][0], "original");
        if (strstr(files[i][1], "changed")) write_filled(*state, files[i][0], 1);
        close(gate);
        const outcome result = wait_for_program(child);
        expect_outcome(result, 1, "", files[i][1]);
        const int64_t step = saved_step();
        assert_true(step > 0 && step < 40 && step == number_after(result.err, "saved after step "));
        assert_false(has_file("run/model.safetensors"));

        rename_file("original", files[i][0]);
        expect_outcome(run(TRAIN("run", "--resume")), 0, "class ", "resuming after step");
        expect_same_models();
        rename_file("run", (char[]){(char)('a' + i), '\0'});
    }
}

// ---- Divergence ----

// The learning rate in the log's row of a step.
static double logged_rate(int64_t step) {
    FILE *log = fopen(in_folder("run/log.csv").text, "r");
    char line[256] = "";
    for (int64_t row = 0; row <= step; row++) assert_non_null(fgets(line, sizeof line, log));
    fclose(log);
    return strtod(strchr(strchr(line, ',') + 1, ',') + 1, NULL);
}

// The warm-up reaches a rate at which weight decay alone makes the weights grow without bound.
static void a_run_that_diverges_goes_on_with_a_lower_rate(void **state) {
    make_scan_folder(*state, "diverging");
    const outcome failed = run(TRAIN("run", "--steps", "600", "--rate", "30", "--save-every", "2"));
    expect_outcome(failed, 1, "", "try a lower --rate with --resume");
    expect_outcome(failed, 1, "", "checkpoints pause");
    const int64_t sound = saved_step();
    assert_int_equal(sound, number_after(failed.err, "the checkpoint of step "));
    expect_outcome(run(TRAIN("run", "--resume", "--rate", "31")), 1, "", "--rate is 31, but ");

    const outcome resumed = run(TRAIN("run", "--resume", "--rate", "0.03"));
    expect_outcome(resumed, 0, "class ", "lowering the rate from 30 to 0.03");
    assert_int_equal(number_after(resumed.err, "resuming after step "), sound);
    assert_true(logged_rate(sound) > 0.5 && logged_rate(sound + 1) <= 0.03);
    assert_true(strtod(strstr(resumed.out, "mean Dice ") + strlen("mean Dice "), NULL) > 0.3);
    expect_outcome(run(TRAIN("run", "--resume", "--rate", "30")), 1, "",
                   "has 0.03, and a resumed run can only lower");
}

// The loss of the step itself is fine, since it comes before the update.
static void weights_that_a_step_has_spoiled_are_never_saved(void **state) {
    make_scan_folder(*state, "spoiled");
    for (const char *const *steps = (const char *[]){"1", "9", NULL}; *steps; steps++) {
        expect_outcome(run(TRAIN("run", "--steps", *steps, "--rate", "1e30", "--save-every", "1")), 1, "",
                       "after 1 step(s) at a rate of up to 1e+30; try a lower --rate\n");
        assert_false(has_file("run/checkpoint.safetensors") || has_file("run/model.safetensors"));
    }
    expect_outcome(run(TRAIN("run", "--steps", "9", "--resume")), 0, "class ", "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(closed_streams_change_neither_the_model_nor_the_log),
        CONTEXT_TEST(signals_that_the_system_repeats_save_the_run),
        CONTEXT_TEST(under_nohup_a_hangup_is_ignored),
        CONTEXT_TEST(a_closed_pipe_saves_the_run),
        CONTEXT_TEST(a_case_that_changes_is_named_and_the_run_saved),
        CONTEXT_TEST(a_run_that_diverges_goes_on_with_a_lower_rate),
        CONTEXT_TEST(weights_that_a_step_has_spoiled_are_never_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The voxgrad command under the launcher that the arguments give, such as `/usr/bin/mpirun --oversubscribe`.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/target_folder.h"

enum { STEPS = 6, LONG_STEPS = 200 };
static char **launcher;

#define TRAIN(data, run)                                                                                   \
    program_path("voxgrad").text, "train", data, "--out", in_folder(run).text, "--width", "2", "--levels", \
        "2", "--patch", "4x8x8", "--steps", "6"
#define LONG "--steps", "200", "--rate", "1e-4"
#define LAUNCHED(...) with_launcher((const char *[]){__VA_ARGS__, NULL})
#define START(...) start_program(environ, LAUNCHED(__VA_ARGS__))
#define LAUNCH(...) wait_for_program(START(__VA_ARGS__))

// The next call reuses the list.
static const char *const *with_launcher(const char *const *arguments) {
    static const char *line[MOST_ARGUMENTS];
    int count = 0;
    for (char **word = launcher; *word; word++) line[count++] = *word;
    while (*arguments) line[count++] = *arguments++;
    line[count] = NULL;
    return line;
}

static void read_losses(const char *log, double *losses, int steps) {
    FILE *file = fopen(in_folder(log).text, "r");
    assert_non_null(file);
    int rows = -1;
    for (char line[256]; fgets(line, sizeof line, file); rows++)
        if (rows >= 0 && rows < steps) losses[rows] = strtod(strchr(line, ',') + 1, NULL);
    fclose(file);
    assert_int_equal(rows, steps);
}

static void expect_same_losses(const char *log, const char *other, int steps) {
    double losses[2][LONG_STEPS] = {0};
    read_losses(log, losses[0], steps);
    read_losses(other, losses[1], steps);
    for (int step = 0; step < steps; step++) expect_near(losses[0][step], losses[1][step], 1e-5);
}

static void expect_once(const char *text, const char *part) {
    const char *found = strstr(text, part);
    if (!found || strstr(found + 1, part)) fail_msg("wanted \"%s\" once in\n%s", part, text);
}

static void ranks_train_like_one_process(void **state) {
    make_scan_folder(*state, "scans");
    test_path data = in_folder("");
    outcome alone = RUN(TRAIN(data.text, "alone"), "--batch", "3");
    outcome together = LAUNCH("-n", "2", TRAIN(data.text, "two"), "--batch", "3");
    expect_outcome(together, 0, alone.out, "ranks     2, with 2 on this machine");
    expect_once(together.out, "mean Dice");
    expect_once(together.err, "step 6/6");
    expect_same_losses("two/log.csv", "alone/log.csv", STEPS);
    expect_outcome(LAUNCH("-n", "2", TRAIN(data.text, "tight"), "--batch", "3", "--memory", "0.00016"), 0,
                   alone.out, "holds 1 patch(es), so a step takes several passes");
    expect_same_losses("tight/log.csv", "alone/log.csv", STEPS);
}

// The signal goes to one rank, whose process id a shell writes down before it becomes voxgrad.
static void a_signal_to_one_rank_stops_all_and_they_resume_in_another_number(void **state) {
    make_scan_folder(*state, "stopped");
    test_path data = in_folder(""), id_file = in_folder("id");
    pid_t job = START("-n", "1", TRAIN(data.text, "run"), LONG, ":", "-n", "1", "sh", "-c",
                      "echo $$ >\"$0\" && exec \"$@\"", id_file.text, TRAIN(data.text, "run"), LONG);
    for (int i = 0; i < 100000 && access(in_folder("run/log.csv").text, F_OK) != 0; i++) usleep(1000);
    file_bytes id = bytes_of_file(id_file.text);
    assert_int_equal(kill((pid_t)strtol((const char *)id.data, NULL, 10), SIGUSR1), 0);
    expect_once(wait_for_program(job).err, "stopped and saved after step");

    outcome resumed = LAUNCH("-n", "3", TRAIN(data.text, "run"), LONG, "--resume");
    expect_outcome(resumed, 0, "class ", "a batch of 2 leaves ranks idle");
    expect_once(resumed.err, "resuming after step");
    expect_outcome(RUN(TRAIN(data.text, "alone"), LONG), 0, "class ", "");
    expect_same_losses("run/log.csv", "alone/log.csv", LONG_STEPS);
}

static void expect_refusal(outcome result, const char *cause) {
    assert_int_not_equal(result.status, 0);
    expect_once(result.err, cause);
    assert_int_not_equal(access(in_folder("run/checkpoint.safetensors").text, F_OK), 0);
}

static void one_rank_stops_all_with_its_message(void **state) {
    make_scan_folder(*state, "other");
    write_filled(*state, "imagesTr/c3.nii.gz", 1);
    test_path other = in_folder("");
    make_scan_folder(*state, "same");
    test_path data = in_folder("");
    expect_refusal(LAUNCH("-n", "1", TRAIN(data.text, "run"), ":", "-n", "1", TRAIN(other.text, "run")),
                   "rank 1: the data differs between ranks");
    expect_refusal(
        LAUNCH("-n", "1", TRAIN(data.text, "run"), ":", "-n", "1", TRAIN(data.text, "run"), "--rate", "0.1"),
        "rank 1: the plan differs between ranks");
    expect_refusal(
        LAUNCH("-n", "2", TRAIN(data.text, "run"), ":", "-n", "1", TRAIN(in_folder("missing").text, "run")),
        "voxgrad: rank 2: ");
}

// Only the second rank reads the copy that changes, and it has checked its cases once the first has.
static void a_case_that_one_rank_cannot_read_saves_the_run(void **state) {
    make_scan_folder(*state, "first");
    test_path first = in_folder("");
    make_scan_folder(*state, "second");
    test_path second = in_folder("");
    int gate;
    pid_t job = start_and_hold_run(LAUNCHED("-n", "1", TRAIN(first.text, "run"), "--steps", "40", ":", "-n",
                                            "1", TRAIN(second.text, "run"), "--steps", "40"),
                                   in_folder("run").text, &gate);
    write_filled(*state, "labelsTr/c3.nii.gz", 1);
    close(gate);
    outcome result = wait_for_program(job);
    assert_int_not_equal(result.status, 0);
    expect_once(result.err, "voxgrad: rank 1: ");
    expect_once(result.err, "labelsTr/c3.nii.gz has changed");
    expect_outcome(LAUNCH("-n", "2", TRAIN(first.text, "run"), "--steps", "40", "--resume"), 0, "class ",
                   "resuming after step");
}

// Four held-out cases do not divide evenly among three ranks.
static void ranks_score_targets_as_evaluate_does(void **state) {
    make_target_folder(*state, "targets");
    const test_path scans = in_folder("scans"), table = in_folder("targets.csv"), run = in_folder("run"),
                    out = in_folder("out");
    const outcome trained = LAUNCH("-n", "3", program_path("voxgrad").text, "train", scans.text, "--targets",
                                   table.text, "--target-column", "size", "--out", run.text, "--width", "2",
                                   "--levels", "1", "--batch", "6", "--steps", "6");
    expect_outcome(trained, 0, "cases", "AUC");
    expect_outcome(RUN("voxgrad", "predict", run.text, scans.text, "--targets", table.text, "--target-column",
                       "size", "--fold", "0", "--out", out.text),
                   0, out.text, "");
    expect_outcome(RUN("voxgrad", "evaluate", out.text, table.text, "--target-column", "size"), 0, trained.out,
                   "");
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    launcher = argv + 1;
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(ranks_train_like_one_process),
        CONTEXT_TEST(a_signal_to_one_rank_stops_all_and_they_resume_in_another_number),
        CONTEXT_TEST(one_rank_stops_all_with_its_message),
        CONTEXT_TEST(a_case_that_one_rank_cannot_read_saves_the_run),
        CONTEXT_TEST(ranks_score_targets_as_evaluate_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

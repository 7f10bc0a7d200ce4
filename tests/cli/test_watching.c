// What a run shows while it trains: its progress bar, its log and its curves.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

#define TRAIN(...)                                                                                          \
    (const char *[]) {                                                                                      \
        "voxgrad", "train", in_folder("").text, "--out", in_folder("run").text, "--width", "2", "--levels", \
            "1", "--patch", "4x4x4", "--rate", "0.1", __VA_ARGS__, NULL                                     \
    }

static outcome run(const char *const *arguments) {
    return run_program(environ, arguments);
}

static const char *text_of(const char *name) {
    static file_bytes file;
    file = bytes_of_file(in_folder(name).text);
    add_bytes(&file, NULL, 1);
    return (const char *)file.data;
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

// All that the command writes to a terminal of this width on its stderr.
static const char *on_terminal(unsigned short columns, const char *const *arguments) {
    static char screen[1 << 14];
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0) skip();
    assert_true(grantpt(terminal) == 0 && unlockpt(terminal) == 0 &&
                ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = columns}) == 0);
    const int inside = open(ptsname(terminal), O_WRONLY | O_NOCTTY | O_CLOEXEC);
    pid_t child = start_with_streams((int[]){USUAL_STREAM, USUAL_STREAM, inside}, arguments);
    close(inside);
    size_t length = 0;
    for (ssize_t count; (count = read(terminal, screen + length, sizeof screen - 1 - length)) > 0;)
        length += (size_t)count;
    screen[length] = '\0';
    close(terminal);
    assert_int_equal(wait_for_program(child).status, 0);
    return screen;
}

// Checks each drawing of the bar, and returns the last.
static const char *last_bar(const char *screen, size_t columns) {
    static const char erase[] = "\r\033[K";
    static char bar[256];
    int count = 0;
    for (; (screen = strstr(screen, erase)); count++) {
        screen += strlen(erase);
        snprintf(bar, sizeof bar, "%.*s", (int)strcspn(screen, "\r\n"), screen);
        assert_in_range(strlen(bar), 1, columns - 1);
    }
    assert_true(count > 0);
    return bar;
}

static void the_bar_fits_any_terminal_and_keeps_the_dice_longest(void **state) {
    make_scan_folder(*state, "bar");
    static const struct {
        unsigned short columns;
        const char *shown, *dropped;
    } widths[] = {{120, "[====================] step 40/40  loss ", "?"},
                  {80, "=] step 40/40  loss ", "?"},
                  {40, "  0:00:00 left", "loss"},
                  {24, "step 40/40  Dice ", "left"},
                  {8, "step 40", "/"}};
    for (int i = 0; i < COUNT_OF(widths); i++) {
        const char *screen = on_terminal(widths[i].columns, TRAIN("--steps", "40", "--overwrite"));
        const char *bar = last_bar(screen, widths[i].columns);
        if (!strstr(bar, widths[i].shown) || strstr(bar, widths[i].dropped)) fail_msg("the bar is \"%s\"", bar);
        // It is measured at every second step, and stays in between.
        assert_int_equal(occurrences(screen, "  Dice "), widths[i].columns < 24 ? 0 : 39);
    }
}

// The numbers of the log's last row.
static int last_row(double values[], int most) {
    const char *log = text_of("run/log.csv"), *row = memrchr(log, '\n', strlen(log) - 1);
    int count = 0;
    for (char *end = (char *)row; count < most && (count == 0 || *end == ','); count++)
        values[count] = strtod(end + 1, &end);
    return count;
}

static void each_class_has_a_column_and_a_curve_under_its_name(void **state) {
    make_scan_folder(*state, "classes");
    write_text("dataset.json", "{\"labels\": {\"air\": 0, \"</text><script>a&b\\u001b\\uffff\": 1, "
                               "\"\\u00e4\\u00e4 a name that is far too long for the legend\": 2, \"\": 3}}");
    const outcome result = run(TRAIN("--steps", "40"));
    expect_outcome(result, 0, "class ", "");
    const char *log = text_of("run/log.csv");
    assert_ptr_equal(log, strstr(log, "step,loss,learning_rate,seconds,held_out_dice,held_out_dice_1,held_out_"
                                      "dice_2,held_out_dice_3\n1,"));
    assert_int_equal(occurrences(log, ","), 41 * 7);
    double row[8] = {0};
    assert_int_equal(last_row(row, 8), 8);
    assert_true(row[5] > 0 && row[6] > 0 && row[5] != row[6]);
    // No voxel has the third class, so it does not count.
    expect_near(row[4], (row[5] + row[6]) / 2, 1.1e-4);
    expect_near(strtod(strstr(strstr(result.err, "step 40/40"), "Dice ") + strlen("Dice "), NULL), row[4],
                6e-4);

    const char *svg = text_of("run/curves.svg");
    assert_int_equal(occurrences(svg, "<polyline"), 5);
    assert_int_equal(occurrences(svg, ">&#60;/text&#62;&#60;script&#62;a&#38;b?\?<"), 2);
    assert_true(strstr(svg, ">ää a name that is far too long for the legend</title>") &&
                strstr(svg, ">ää a name that is far too long f...</text>") && strstr(svg, ">class 3</text>"));
    // The second class's curve ends at its Dice, on a chart that is 220 high.
    const char *end = strstr(svg, " \"><title>ää"), *point = memrchr(svg, ',', (size_t)(end - svg));
    expect_near(1 - strtod(point + 1, NULL) / 220, row[6], 1e-3);
}

static void regions_have_their_own_names_and_a_run_on_all_cases_has_no_dice(void **state) {
    make_scan_folder(*state, "regions");
    write_text("dataset.json", "{\"labels\": {\"background\": 0, \"whole\": [1, 2], \"core\": [2]}, "
                               "\"regions_class_order\": [1, 2]}");
    expect_outcome(run(TRAIN("--steps", "2")), 0, "class ", "  Dice ");
    const char *svg = text_of("run/curves.svg");
    assert_true(strstr(svg, ">whole</text>") && strstr(svg, ">core</text>") &&
                occurrences(svg, "<polyline") == 4);
    const outcome result = run(TRAIN("--steps", "2", "--fold", "all", "--overwrite"));
    expect_outcome(result, 0, "", "step 2/2");
    assert_null(strstr(result.err, "Dice"));
    assert_non_null(strstr(text_of("run/log.csv"), ",held_out_dice\n1,"));
}

// The pipe is closed from the start, which stops the run after one step.
static void take_one_step(const char *const *arguments) {
    assert_int_equal(run_into_closed_pipe(STDERR_FILENO, arguments).status, 128 + SIGPIPE);
}

static void a_log_goes_on_with_the_columns_that_it_has(void **state) {
    make_scan_folder(*state, "columns");
    static const struct {
        const char *log;
        int columns;
    } logs[] = {{"step,loss,learning_rate,seconds,held_out_dice\n1,2,0.1,1,\n", 5},
                {"\xEF\xBB\xBFstep,loss,learning_rate,seconds,held_out_dice,held_out_dice_1,held_out_dice_2\r\n"
                 "1,2,0.1,1,,,\r\n",
                 7}};
    for (int i = 0; i < COUNT_OF(logs); i++) {
        take_one_step(TRAIN("--steps", "4", "--overwrite"));
        write_text("run/log.csv", logs[i].log);
        expect_outcome(run(TRAIN("--resume")), 0, "class ", "resuming after step 1\n");
        const char *log = text_of("run/log.csv");
        assert_memory_equal(log, logs[i].log, strlen(logs[i].log));
        assert_int_equal(occurrences(log, ","), 5 * (logs[i].columns - 1));
        assert_int_equal(occurrences(text_of("run/curves.svg"), "<polyline"), logs[i].columns - 3);
    }
}

static void a_resumed_run_shows_the_last_dice_of_its_log(void **state) {
    make_scan_folder(*state, "resumed");
    take_one_step(TRAIN("--steps", "60"));
    write_text("run/log.csv", "step,loss,learning_rate,seconds,held_out_dice\n1,2,0.1,1,0.1230\n");
    assert_non_null(strstr(on_terminal(24, TRAIN("--resume")), "step 2/60  Dice 0.123\r"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_bar_fits_any_terminal_and_keeps_the_dice_longest),
        CONTEXT_TEST(each_class_has_a_column_and_a_curve_under_its_name),
        CONTEXT_TEST(regions_have_their_own_names_and_a_run_on_all_cases_has_no_dice),
        CONTEXT_TEST(a_log_goes_on_with_the_columns_that_it_has),
        CONTEXT_TEST(a_resumed_run_shows_the_last_dice_of_its_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The calls of os/ for small files and for listing folders.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "os/files.h"
#include "os/folders.h"
#include "tests/support/support.h"

static void write_text(const char *name, const char *text) {
    assert_true(vg_write_small_file(scratch_path(name).text, text, strlen(text), 0600));
}

static void a_small_file_is_replaced_whole_and_leaves_no_temporary(void **state) {
    (void)state;
    const test_path folder = scratch_path("cache"), path = scratch_path("cache/entry");
    assert_true(vg_make_private_folder(folder.text) && vg_make_private_folder(folder.text));
    write_text("cache/entry", "the longer text");
    write_text("cache/entry", "short");
    size_t bytes;
    char *content = vg_read_small_file(path.text, 5, &bytes);
    assert_string_equal(content, "short");
    assert_int_equal(bytes, 5);
    free(content);
    assert_int_equal(vg_inspect_path(folder.text).permissions, 0700);
    assert_int_equal(vg_inspect_path(path.text).permissions, 0600);

    assert_true(vg_make_private_folder(scratch_path("cache/taken/with/parents").text));
    assert_false(vg_write_small_file(scratch_path("cache/taken").text, "x", 1, 0600));
    vg_listing names;
    assert_true(vg_list_names(folder.text, &names));
    assert_int_equal(names.count, 2);
    assert_string_equal(names.items[0], "entry");
    assert_string_equal(names.items[1], "taken");
    vg_listing_free(&names);
}

static void only_a_regular_file_within_the_limit_is_read(void **state) {
    (void)state;
    size_t bytes;
    write_text("six", "123456");
    assert_true(!vg_read_small_file(scratch_path("six").text, 5, &bytes) && errno == EFBIG);
    assert_true(!vg_read_small_file(scratch_path("").text, 1 << 20, &bytes) && errno == EINVAL);
    assert_true(!vg_read_small_file(scratch_path("missing").text, 5, &bytes) && errno == ENOENT);
}

static void matching_paths_come_in_the_order_of_their_bytes(void **state) {
    (void)state;
    const char *const sorted[] = {"B.so", "a.so", "b.so", "c.so", "d.so"};
    for (int i = 0; i < COUNT_OF(sorted); i++) write_text(sorted[(3 * i + 1) % COUNT_OF(sorted)], "");
    write_text("other.txt", "");
    vg_listing paths;
    assert_true(vg_list_matches(scratch_path("*.so").text, &paths));
    assert_int_equal(paths.count, COUNT_OF(sorted));
    for (int i = 0; i < COUNT_OF(sorted); i++)
        assert_string_equal(paths.items[i], scratch_path(sorted[i]).text);
    vg_listing_free(&paths);

    assert_true(vg_list_matches(scratch_path("missing/*").text, &paths) && paths.count == 0);
    assert_true(!vg_list_names(scratch_path("missing").text, &paths) && errno == ENOENT && paths.count == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_file_is_replaced_whole_and_leaves_no_temporary),
        cmocka_unit_test(only_a_regular_file_within_the_limit_is_read),
        cmocka_unit_test(matching_paths_come_in_the_order_of_their_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// A process that was started without its standard streams.
#include <fcntl.h>
#include <unistd.h>

#include "os/files.h"
#include "tests/support/files.h"
#include "tests/support/scan_folder.h"

// Nothing may be asserted in between, since cmocka could not print it.
static void close_streams(int kept[3]) {
    fflush(NULL);
    for (int i = 0; i < 3; i++) kept[i] = fcntl(i, F_DUPFD_CLOEXEC, 3);
    for (int i = 0; i < 3; i++) close(i);
}

// Returns how many of them a file had taken.
static int restore_streams(const int kept[3]) {
    int taken = 0;
    for (int i = 0; i < 3; i++) {
        taken += fcntl(i, F_GETFD) >= 0;
        if (kept[i] < 0) continue;
        dup2(kept[i], i);
        close(kept[i]);
    }
    return taken;
}

static void no_way_to_open_a_file_takes_their_place(void **state) {
    make_scan_folder(*state, "descriptors");
    const test_path folder = in_folder(""), file = in_folder("imagesTr/c0.nii.gz");
    char temporary[VG_PATH_BYTES];
    int kept[3];
    close_streams(kept);
    FILE *stream = vg_open_stream(file.text);
    const int descriptors[] = {vg_open_for_reading(file.text), vg_open_folder(folder.text),
                               vg_duplicate_descriptor(fileno(stream)), vg_create_unnamed_file(folder.text),
                               vg_create_temporary_file(file.text, 0600, temporary)};
    assert_int_equal(restore_streams(kept), 0);
    assert_true(getc(stream) == 0x1f && fclose(stream) == 0);
    for (int i = 0; i < COUNT_OF(descriptors); i++)
        assert_true(fcntl(descriptors[i], F_GETFD) == FD_CLOEXEC && vg_close_descriptor(descriptors[i]));
}

static void printing_does_not_reach_a_loaders_file(void **state) {
    vg_context *ctx = *state;
    make_scan_folder(ctx, "loader");
    const test_path folder = in_folder("");
    vg_dataset *one = vg_dataset_held_out(vg_dataset_open(ctx, folder.text, NULL), 1);
    const vg_loader_options options = {
        {DEPTH, HEIGHT, WIDTH}, 1, .memory_limit = 4000, .spill_folder = folder.text};
    vg_tensor expected =
        vg_loader_batch(vg_loader_create(one, &(vg_loader_options){{DEPTH, HEIGHT, WIDTH}, .batch = 1}), 5)
            .images;
    static const char noise[1 << 13] = "progress";
    int kept[3], refused = 0;
    close_streams(kept);
    vg_loader *loader = vg_loader_create(one, &options);
    vg_loader_batch(loader, 0);
    for (int i = 0; i < 3; i++) refused += write(i, noise, sizeof noise) < 0;
    vg_tensor images = vg_loader_batch(loader, 5).images;
    assert_true(restore_streams(kept) == 0 && refused == 3 && vg_loader_statistics(loader).spilled_bytes > 0);
    expect_identical(images, expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(no_way_to_open_a_file_takes_their_place),
        CONTEXT_TEST(printing_does_not_reach_a_loaders_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

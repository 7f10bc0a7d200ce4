#include "tests/support/scan_folder.h"

#include <sys/stat.h>

static test_path folder;
static const vg_nifti_geometry grid = {.spacing = {0.5, 1, 2}};

test_path in_folder(const char *name) {
    test_path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder.text, name) < (int)sizeof path.text);
    return path;
}

void write_text(const char *name, const char *text) {
    FILE *file = fopen(in_folder(name).text, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

void make_scan_folder(vg_context *ctx, const char *name) {
    folder = scratch_path(name);
    assert_int_equal(mkdir(folder.text, 0700) + mkdir(in_folder("imagesTr").text, 0700) +
                         mkdir(in_folder("labelsTr").text, 0700),
                     0);
    for (int i = 0; i < 2 * SCANS; i++) {
        char file[64];
        snprintf(file, sizeof file, "%sTr/c%d.nii.gz", i % 2 ? "labels" : "images", i / 2);
        vg_seed(ctx, (uint64_t)i / 2);
        vg_tensor volume = vg_add(vg_randint(ctx, VG_F32, VG_SHAPE(HEIGHT, WIDTH), 0, 3),
                                  vg_zeros(ctx, VG_F32, VG_SHAPE(DEPTH, 1, 1)));
        vg_nifti_write(vg_cast(volume, i % 2 ? VG_U8 : VG_F32), in_folder(file).text, &grid);
    }
    expect_ok(ctx);
}

void rename_file(const char *from, const char *to) {
    assert_int_equal(rename(in_folder(from).text, in_folder(to).text), 0);
}

void write_filled(vg_context *ctx, const char *name, double value) {
    assert_true(vg_nifti_write(vg_full(ctx, VG_F32, VG_SHAPE(DEPTH, HEIGHT, WIDTH), value),
                               in_folder(name).text, &grid));
}

void split_into_channels(vg_context *ctx) {
    for (int i = 0; i < SCANS; i++) {
        char plain[40], first[40], second[40];
        snprintf(plain, sizeof plain, "imagesTr/c%d.nii.gz", i);
        snprintf(first, sizeof first, "imagesTr/c%d_0000.nii.gz", i);
        snprintf(second, sizeof second, "imagesTr/c%d_0001.nii.gz", i);
        rename_file(plain, first);
        write_filled(ctx, second, 10 + i);
    }
}

bool same_files(const char *first, const char *second) {
    FILE *a = fopen(first, "rb"), *b = fopen(second, "rb");
    assert_true(a && b);
    int byte;
    bool same;
    do same = (byte = getc(a)) == getc(b);
    while (same && byte != EOF);
    fclose(a);
    fclose(b);
    return same;
}

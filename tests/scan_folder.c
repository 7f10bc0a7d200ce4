#include "tests/scan_folder.h"

#include <sys/stat.h>

static test_path folder;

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
        vg_nifti_write(vg_cast(volume, i % 2 ? VG_U8 : VG_F32), in_folder(file).text,
                       &(vg_nifti_geometry){.spacing = {0.5, 1, 2}});
    }
    expect_ok(ctx);
}

void rename_file(const char *from, const char *to) {
    assert_int_equal(rename(in_folder(from).text, in_folder(to).text), 0);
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

#include "tests/support/target_folder.h"

#include <string.h>
#include <sys/stat.h>

void make_target_folder(vg_context *ctx, const char *name) {
    static const char *const sizes[] = {"thin", "medium", "thick"};
    make_scan_folder(ctx, name);
    assert_int_equal(mkdir(in_folder("scans").text, 0700), 0);
    char table[1024] = "case,patient,size,depth\n";
    for (int i = 1; i <= TARGET_SCANS; i++) {
        const int thickness = 1 + 2 * (i % 3);
        float voxels[512];
        for (int v = 0; v < 512; v++)
            voxels[v] = (float)(v / 64 >= 1 && v / 64 <= thickness) + 0.01f * (float)(v * i % 7);
        char file[32];
        snprintf(file, sizeof file, "scans/%03d.nii", i);
        vg_nifti_write(vg_from_data(ctx, VG_F32, VG_SHAPE(8, 8, 8), voxels), in_folder(file).text, NULL);
        snprintf(table + strlen(table), sizeof table - strlen(table), "%03d,p%d,%s,%d.5\n", i, (i - 1) / 2,
                 sizes[i % 3], thickness);
    }
    write_text("targets.csv", table);
    expect_ok(ctx);
}

// The picture of a scan with its mask, as `voxgrad train` draws it. The second row shows the scan's own labels,
// so it is known whatever the model has learnt.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/support/programs.h"
#include "tests/support/scan_folder.h"

enum { SIDE = 336, MARGIN = 24, LEGEND_TOP = 2 * SIDE, ROW_BYTES = 1 + 3 * SIDE * 3, MOST_ROWS = 1200 };
enum { WHITE = 0xffffff, ORANGE = 0xe69f00, EDGE = 12, PLANE = EDGE * EDGE };

// Of the picture that was drawn last.
static unsigned char rows[MOST_ROWS][ROW_BYTES];
static int height;

static void read_picture(void) {
    enum { DATA_START = 41 }; // after the signature, the header and the start of the only chunk of data
    static unsigned char packed[1 << 20];
    FILE *file = fopen(in_folder("run/preview.png").text, "rb");
    assert_non_null(file);
    uLong length = fread(packed, 1, sizeof packed, file), bytes = sizeof rows;
    fclose(file);
    assert_int_equal(uncompress(&rows[0][0], &bytes, packed + DATA_START, length - DATA_START), Z_OK);
    assert_int_equal(bytes % ROW_BYTES, 0);
    height = (int)(bytes / ROW_BYTES);
}

// Each case is two slices of the same labels.
static void draw(vg_context *ctx, const uint8_t plane[PLANE], const vg_nifti_geometry *geometry) {
    vg_tensor slice = vg_from_data(ctx, VG_U8, VG_SHAPE(1, EDGE, EDGE), plane);
    vg_tensor labels = vg_add(vg_cast(slice, VG_F32), vg_zeros(ctx, VG_F32, VG_SHAPE(2, 1, 1)));
    for (int i = 0; i < 2 * SCANS; i++) {
        char name[64];
        snprintf(name, sizeof name, "%sTr/c%d.nii.gz", i % 2 ? "labels" : "images", i / 2);
        assert_true(vg_nifti_write(labels, in_folder(name).text, geometry));
    }
    outcome result = RUN("voxgrad", "train", in_folder("").text, "--out", in_folder("run").text, "--overwrite",
                         "--steps", "1", "--width", "4", "--levels", "1", "--patch", "2x8x8");
    expect_outcome(result, 0, "class ", "");
    read_picture();
}

static int colour_at(int x, int y) {
    const unsigned char *pixel = &rows[y][1 + 3 * x];
    return pixel[0] << 16 | pixel[1] << 8 | pixel[2];
}

static int count_colour(int colour, int left, int top, int right, int bottom) {
    int count = 0;
    for (int y = top; y < bottom; y++)
        for (int x = left; x < right; x++) count += colour_at(x, y) == colour;
    return count;
}

// The letters are told apart by their number of dots, each of four pixels.
static void expect_sides(int panel, const char *left_right_top_bottom) {
    static const int dots[] = {
        ['L'] = 11, ['R'] = 18, ['A'] = 16, ['P'] = 15, ['S'] = 15, ['I'] = 11, [' '] = 0};
    const int x = panel * SIDE, far = SIDE - MARGIN;
    const int found[4] = {count_colour(WHITE, x, SIDE, x + MARGIN, 2 * SIDE),
                          count_colour(WHITE, x + far, SIDE, x + SIDE, 2 * SIDE),
                          count_colour(WHITE, x, SIDE, x + SIDE, SIDE + MARGIN),
                          count_colour(WHITE, x, SIDE + far, x + SIDE, 2 * SIDE)};
    for (int i = 0; i < 4; i++) assert_int_equal(found[i], 4 * dots[(int)left_right_top_bottom[i]]);
}

static void sides_are_marked_where_they_are_and_only_if_they_are_known(void **state) {
    make_scan_folder(*state, "sides");
    uint8_t corner[PLANE] = {[0] = 1, [1] = 1, [EDGE] = 1, [EDGE + 1] = 1};
    for (int sign = -1; sign <= 1; sign += 2) {
        draw(*state, corner, &(vg_nifti_geometry){.sform_code = 1, .sform = {{sign}, {0, sign}, {0, 0, 1}}});
        expect_sides(0, "LRAP");
        expect_sides(1, "LRSI");
        expect_sides(2, "PASI");
        // The first voxel is at the patient's left and back if the axes run with the world's.
        int left = sign > 0 ? 0 : SIDE / 2, top = SIDE + (sign > 0 ? SIDE / 2 : 0);
        int outline = count_colour(ORANGE, left, top, left + SIDE / 2, top + SIDE / 2);
        assert_true(outline > 0 && outline == count_colour(ORANGE, 0, SIDE, SIDE, 2 * SIDE));
    }
    draw(*state, corner, NULL);
    for (int panel = 0; panel < 3; panel++) expect_sides(panel, "    ");
}

static void each_of_many_classes_has_a_colour_of_its_own_in_the_legend(void **state) {
    make_scan_folder(*state, "many");
    uint8_t labels[PLANE];
    for (int i = 0; i < PLANE; i++) labels[i] = (uint8_t)i;
    draw(*state, labels, NULL);
    int colours[PLANE + 2] = {0, WHITE}, count = 2;
    for (int y = LEGEND_TOP; y < height; y++)
        for (int x = 0; x < 3 * SIDE; x++) {
            int known = 0;
            while (known < count && colours[known] != colour_at(x, y)) known++;
            if (known == count && count < COUNT_OF(colours)) colours[count++] = colour_at(x, y);
        }
    assert_int_equal(count - 2, PLANE - 1);
    for (int i = 2; i < count; i++) assert_true(count_colour(colours[i], 0, SIDE, SIDE, 2 * SIDE) > 0);
}

// A checksum of the legend when class 1 has this name.
static uLong legend_for(vg_context *ctx, const char *name) {
    char text[256];
    snprintf(text, sizeof text, "{\"labels\": {\"0\": \"air\", \"1\": \"%s\"}}", name);
    write_text("dataset.json", text);
    draw(ctx, (uint8_t[PLANE]){1, 1}, NULL);
    return crc32(0, rows[LEGEND_TOP], (uInt)((height - LEGEND_TOP) * ROW_BYTES));
}

static void a_name_loses_its_accents_and_a_long_one_its_middle(void **state) {
    make_scan_folder(*state, "names");
    uLong plain = legend_for(*state, "Lodz Grosshirn e");
    assert_int_equal(legend_for(*state, "\\u0141\\u00f3d\\u017a Gro\\u00dfhirn e\\u0301"), plain);
    uLong number = legend_for(*state, "\\u809d\\u81d3 2");
    assert_int_equal(count_colour(WHITE, 0, LEGEND_TOP, 3 * SIDE, height), 4 * 13); // just the "1"
    assert_int_not_equal(number, plain);
    uLong left = legend_for(*state, "a_structure_with_a_very_long_name_on_the_left");
    assert_int_equal(legend_for(*state, "a_structure_with_a_longer_yet_long_name_on_the_left"), left);
    assert_int_not_equal(legend_for(*state, "a_structure_with_a_very_long_name_on_the_right"), left);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(sides_are_marked_where_they_are_and_only_if_they_are_known),
        CONTEXT_TEST(each_of_many_classes_has_a_colour_of_its_own_in_the_legend),
        CONTEXT_TEST(a_name_loses_its_accents_and_a_long_one_its_middle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

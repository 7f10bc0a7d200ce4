// Slices are cut in world coordinates, so any scan comes out upright and in true proportions.
#include "overlay.h"

#include <math.h>
#include <stdlib.h>

#include "font.h"
#include "results.h"

// A panel's margin holds the letters.
enum { SIDE = 336, MARGIN = 24, VIEWS = 3, WIDTH = VIEWS * SIDE, ROW_PIXELS = SIDE * WIDTH };

// The axes of the world that run to the right and upwards in each panel.
static const int across[VIEWS] = {0, 0, 1}, up[VIEWS] = {1, 2, 2};

typedef struct scene {
    int64_t size[3];        // along x, y and z
    double to_voxels[3][3]; // from millimetres
    double focus[3];        // in the world, from the middle of the scan
    double pixel;           // in millimetres
    bool is_oriented;
} scene;

// The middle of the largest class but 0, in voxels from the middle of the scan.
static void find_middle(const uint8_t *mask, const int64_t size[3], double middle[3]) {
    double counts[VG_MAX_CLASSES] = {0}, sums[VG_MAX_CLASSES][3] = {0};
    for (int64_t row = 0; row < size[1] * size[2]; row++, mask += size[0]) {
        int64_t y = row % size[1], z = row / size[1];
        for (int64_t start = 0, end = 0; start < size[0]; start = end) {
            while (end < size[0] && mask[end] == mask[start]) end++;
            const double centre[3] = {(double)(start + end) / 2, (double)y + 0.5, (double)z + 0.5};
            counts[mask[start]] += (double)(end - start);
            for (int j = 0; j < 3; j++)
                sums[mask[start]][j] += (double)(end - start) * (centre[j] - (double)size[j] / 2);
        }
    }
    int largest = 1;
    for (int label = 2; label < VG_MAX_CLASSES; label++)
        if (counts[label] > counts[largest]) largest = label;
    for (int j = 0; j < 3; j++) middle[j] = sums[largest][j] / fmax(counts[largest], 1);
}

static void frame(scene *view, const vg_nifti_geometry *geometry, const uint8_t *mask) {
    double m[3][4], middle[3], determinant = 0;
    vg_nifti_affine(geometry, m);
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            view->to_voxels[j][i] = m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
                                    m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
    for (int j = 0; j < 3; j++) determinant += m[0][j] * view->to_voxels[j][0];
    const int64_t *size = view->size;
    view->is_oriented = (geometry->sform_code > 0 || geometry->qform_code > 0) && isnormal(determinant);
    find_middle(mask, size, middle);
    for (int i = 0; i < 3; i++) {
        double extent = 0;
        for (int j = 0; j < 3; j++) {
            view->to_voxels[i][j] /= determinant;
            view->focus[i] += m[i][j] * middle[j];
            extent += fabs(m[i][j]) * (double)size[j];
        }
        view->pixel = fmax(view->pixel, extent / (SIDE - 2 * MARGIN));
    }
}

// -1 outside the scan.
static int64_t voxel_under(const scene *view, int panel, int x, int y) {
    double world[3] = {view->focus[0], view->focus[1], view->focus[2]};
    world[across[panel]] = (x + 0.5 - SIDE / 2.0) * view->pixel;
    world[up[panel]] = (SIDE / 2.0 - y - 0.5) * view->pixel;
    int64_t voxel = 0;
    for (int i = 2; i >= 0; i--) {
        double at = (double)view->size[i] / 2;
        for (int j = 0; j < 3; j++) at += view->to_voxels[i][j] * world[j];
        if (!(at >= 0 && at < (double)view->size[i])) return -1;
        voxel = voxel * view->size[i] + (int64_t)at;
    }
    return voxel;
}

// What each pixel of a row of panels shows. Only these voxels are fetched from the image, which is large.
typedef struct slices {
    int64_t voxels[ROW_PIXELS]; // -1 outside the scan
    float intensities[ROW_PIXELS];
    uint8_t labels[2][ROW_PIXELS]; // of the mask, and of the scan's own labels
} slices;

// The first channel comes first, so its voxels have the same indices as a mask's. Outside the scan, the index
// of -1 gives the last element, which is not shown.
static void fetch(vg_tensor volume, vg_tensor indices, vg_dtype dtype, void *values) {
    vg_read(vg_index_select(vg_reshape(volume, VG_SHAPE(-1)), 0, indices), dtype, values, ROW_PIXELS);
}

static void cut_slices(vg_context *ctx, const scene *view, const vg_scan *scan, vg_tensor mask, slices *cut) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < WIDTH; x++) cut->voxels[y * WIDTH + x] = voxel_under(view, x / SIDE, x % SIDE, y);
    vg_tensor indices = vg_from_data(ctx, VG_I64, VG_SHAPE(ROW_PIXELS), cut->voxels);
    fetch(scan->image, indices, VG_F32, cut->intensities);
    fetch(mask, indices, VG_U8, cut->labels[0]);
    if (!vg_is_none(scan->labels)) fetch(scan->labels, indices, VG_U8, cut->labels[1]);
    for (int i = 0; i < ROW_PIXELS; i++)
        if (cut->voxels[i] < 0) cut->labels[0][i] = cut->labels[1][i] = 0;
}

typedef struct grey_range {
    double black, white;
} grey_range;

static grey_range choose_greys(const slices *cut) {
    double sum = 0, squares = 0, count = 0;
    for (int i = 0; i < ROW_PIXELS; i++)
        if (cut->voxels[i] >= 0) sum += cut->intensities[i], count++;
    double mean = sum / count;
    for (int i = 0; i < ROW_PIXELS; i++)
        if (cut->voxels[i] >= 0) squares += (cut->intensities[i] - mean) * (cut->intensities[i] - mean);
    return (grey_range){mean - 2.5 * sqrt(squares / count), mean + 2.5 * sqrt(squares / count)};
}

// Classes are tinted, and outlined where the next pixel has another.
static void draw_row(const slices *cut, const uint8_t *labels, const colour *colours, colour *pixels) {
    grey_range greys = choose_greys(cut);
    for (int i = WIDTH; i < ROW_PIXELS - WIDTH; i++) {
        if (cut->voxels[i] < 0) continue;
        int label = labels[i];
        double grey = 255 * fmin(1, fmax(0, (cut->intensities[i] - greys.black) / (greys.white - greys.black)));
        bool is_inside = labels[i - 1] == label && labels[i + 1] == label && labels[i - WIDTH] == label &&
                         labels[i + WIDTH] == label;
        double tint = !label ? 0 : is_inside ? 0.35 : 1;
        for (int c = 0; c < 3; c++) pixels[i].rgb[c] = (uint8_t)(grey + tint * (colours[label].rgb[c] - grey));
    }
}

// NIfTI's world has x towards the patient's right, y towards the front and z towards the head.
static void mark_sides(const canvas *picture, int left, int top, int panel) {
    static const char *const towards[3][2] = {{"L", "R"}, {"P", "A"}, {"I", "S"}};
    enum { SCALE = 2, WIDE = (GLYPH_WIDTH - 1) * SCALE, HIGH = CAPITAL_HEIGHT * SCALE };
    const int x = left + (SIDE - WIDE) / 2, y = top + (SIDE - HIGH) / 2, reach = (SIDE - MARGIN) / 2;
    draw_glyphs(picture, x - reach, y, towards[across[panel]][0], SCALE);
    draw_glyphs(picture, x + reach, y, towards[across[panel]][1], SCALE);
    draw_glyphs(picture, x, y + reach, towards[up[panel]][0], SCALE);
    draw_glyphs(picture, x, y - reach, towards[up[panel]][1], SCALE);
}

// The lines show which of two neighbouring letters belongs to which panel.
static void frame_panels(const canvas *picture, int top, bool is_oriented) {
    const colour line = {{70, 70, 70}};
    fill_rectangle(picture, 0, top + SIDE - 1, WIDTH, 1, line);
    for (int panel = 0; panel < VIEWS; panel++) {
        if (panel > 0) fill_rectangle(picture, panel * SIDE, top, 1, SIDE, line);
        if (is_oriented) mark_sides(picture, panel * SIDE, top, panel);
    }
}

static void write_picture(vg_context *ctx, const slices *cut, int rows, bool is_oriented, const legend *table,
                          const char *path) {
    colour colours[VG_MAX_CLASSES];
    choose_colours(colours);
    canvas picture = {.width = WIDTH, .height = rows * SIDE + table->height};
    picture.pixels = allocate(ctx, (int64_t)WIDTH * picture.height, sizeof *picture.pixels);
    if (!picture.pixels) return;
    for (int row = 0; row < rows; row++) {
        draw_row(cut, cut->labels[row], colours, picture.pixels + (int64_t)row * ROW_PIXELS);
        frame_panels(&picture, row * SIDE, is_oriented);
    }
    draw_legend(table, colours, &picture);
    vg_png_write(vg_from_data(ctx, VG_U8, VG_SHAPE(picture.height, WIDTH, 3), picture.pixels), path);
    free(picture.pixels);
}

void draw_overlay(vg_context *ctx, const vg_scan *scan, vg_tensor mask, const class_captions *captions,
                  const char *path) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_shape shape = vg_shape_of(mask);
    uint8_t *classes = allocate(ctx, vg_numel(mask), 1);
    slices *cut = allocate(ctx, 1, sizeof *cut);
    if (classes && cut && vg_read(mask, VG_U8, classes, vg_numel(mask))) {
        scene view = {.size = {shape.dims[2], shape.dims[1], shape.dims[0]}};
        frame(&view, &scan->geometry, classes);
        cut_slices(ctx, &view, scan, mask, cut);
        bool is_visible[VG_MAX_CLASSES] = {0};
        for (int i = 0; i < ROW_PIXELS; i++)
            is_visible[cut->labels[0][i]] = is_visible[cut->labels[1][i]] = true;
        legend table;
        lay_out_legend(&table, is_visible, captions, WIDTH);
        write_picture(ctx, cut, vg_is_none(scan->labels) ? 1 : 2, view.is_oriented, &table, path);
    }
    free(classes);
    free(cut);
    vg_scope_end(scope);
}

class_captions captions_in(const vg_dataset *dataset) {
    class_captions captions;
    for (int c = 0; c < VG_MAX_CLASSES; c++) {
        captions.names[c] = vg_dataset_class_name(dataset, c);
        captions.labels[c] = label_of(dataset, c);
    }
    return captions;
}

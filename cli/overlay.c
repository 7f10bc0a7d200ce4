// Slices are cut in world coordinates, so any scan comes out upright and in true proportions.
#include "overlay.h"

#include <math.h>
#include <stdlib.h>

enum { SIDE = 288, GAP = 12, VIEWS = 3, COLOURS = 7 };

// Okabe and Ito's palette, which stays distinct for colour-blind readers.
static const double palette[COLOURS][3] = {{230, 159, 0}, {86, 180, 233}, {0, 158, 115},  {240, 228, 66},
                                           {0, 114, 178}, {213, 94, 0},   {204, 121, 167}};

typedef struct scene {
    int64_t size[3];        // along x, y and z
    double to_voxels[3][3]; // from millimetres
    double focus[3];        // in the world, from the middle of the scan
    double pixel;           // in millimetres
    const float *image;
    double black, white;
} scene;

static int largest_class(const uint8_t *mask, int64_t voxels) {
    int64_t counts[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0; i < voxels; i++) counts[mask[i]]++;
    int largest = 1;
    for (int label = 2; label < VG_MAX_CLASSES; label++)
        if (counts[label] > counts[largest]) largest = label;
    return largest;
}

static void frame(scene *view, const vg_nifti_geometry *geometry, const uint8_t *mask) {
    double m[3][4], middle[3] = {0}, count = 0, determinant = 0;
    vg_nifti_affine(geometry, m);
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            view->to_voxels[j][i] = m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
                                    m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
    for (int j = 0; j < 3; j++) determinant += m[0][j] * view->to_voxels[j][0];
    const int64_t *size = view->size;
    int label = largest_class(mask, size[0] * size[1] * size[2]);
    for (int64_t i = 0; i < size[0] * size[1] * size[2]; i++) {
        if (mask[i] != label) continue;
        const int64_t at[3] = {i % size[0], i / size[0] % size[1], i / size[0] / size[1]};
        for (int j = 0; j < 3; j++) middle[j] += (double)at[j] + 0.5 - (double)size[j] / 2;
        count++;
    }
    for (int i = 0; i < 3; i++) {
        double extent = 0;
        for (int j = 0; j < 3; j++) {
            view->to_voxels[i][j] /= determinant;
            view->focus[i] += m[i][j] * middle[j] / fmax(count, 1);
            extent += fabs(m[i][j]) * (double)size[j];
        }
        view->pixel = fmax(view->pixel, extent / (SIDE - GAP));
    }
}

// -1 outside the scan.
static int64_t voxel_under(const scene *view, int panel, int x, int y) {
    static const int across[VIEWS] = {0, 0, 1}, up[VIEWS] = {1, 2, 2};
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

// Classes are tinted, and outlined where the next pixel has another.
static void draw_row(const scene *view, const uint8_t *mask, uint8_t *pixel) {
    static const int neighbours[4][2] = {{-1, 0}, {1, 0}, {0, -1}, {0, 1}};
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < VIEWS * SIDE; x++, pixel += 3) {
            int64_t voxel = voxel_under(view, x / SIDE, x % SIDE, y);
            if (voxel < 0) continue;
            int label = mask[voxel];
            double grey =
                255 * fmin(1, fmax(0, (view->image[voxel] - view->black) / (view->white - view->black)));
            double tint = label ? 0.35 : 0;
            for (int i = 0; label && i < 4; i++) {
                int64_t next = voxel_under(view, x / SIDE, x % SIDE + neighbours[i][0], y + neighbours[i][1]);
                if (next < 0 || mask[next] != label) tint = 1;
            }
            for (int c = 0; c < 3; c++)
                pixel[c] = (uint8_t)(grey + tint * (palette[(label + COLOURS - 1) % COLOURS][c] - grey));
        }
}

static void choose_greys(scene *view, int64_t voxels) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < voxels; i++) mean += view->image[i] / (double)voxels;
    for (int64_t i = 0; i < voxels; i++) variance += pow(view->image[i] - mean, 2) / (double)voxels;
    view->black = mean - 2.5 * sqrt(variance);
    view->white = mean + 2.5 * sqrt(variance);
}

void draw_overlay(vg_context *ctx, const vg_scan *scan, vg_tensor mask, const char *path) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_shape shape = vg_shape_of(mask);
    int64_t voxels = vg_numel(mask), rows = vg_is_none(scan->labels) ? 1 : 2,
            row_bytes = SIDE * VIEWS * SIDE * 3;
    float *image = allocate(ctx, voxels, sizeof *image);
    uint8_t *classes = allocate(ctx, voxels, 1), *pixels = allocate(ctx, rows, (size_t)row_bytes);
    vg_tensor first_channel = vg_numel(scan->image) > voxels ? vg_slice(scan->image, 0, 0, 1, 1) : scan->image;
    if (image && classes && pixels && vg_read(first_channel, VG_F32, image, voxels)) {
        scene view = {{shape.dims[2], shape.dims[1], shape.dims[0]}, .image = image};
        choose_greys(&view, voxels);
        for (int64_t row = 0; row < rows && vg_read(row ? scan->labels : mask, VG_U8, classes, voxels); row++) {
            if (row == 0) frame(&view, &scan->geometry, classes);
            draw_row(&view, classes, pixels + row * row_bytes);
        }
        vg_png_write(vg_from_data(ctx, VG_U8, VG_SHAPE(rows * SIDE, VIEWS * SIDE, 3), pixels), path);
    }
    free(image);
    free(classes);
    free(pixels);
    vg_scope_end(scope);
}

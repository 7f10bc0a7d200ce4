// Each surface becomes a k-d tree, in which each voxel of the other mask's surface looks for its nearest. So
// the cost follows the surfaces, and a stray voxel in a far corner costs no more than any other.
//
// An exact search is dear far from a surface, where much of it is about equally near. But a percentile needs
// few exact distances. A sample tells between which two values it will lie, say 41 and 43 mm. A search then
// stops as soon as it finds a voxel nearer than 41 mm, and skips all that is beyond 43 mm. If the percentile
// does turn out to lie between the two, it is exact. If not, all distances are measured in full.
#include "metrics/distances.h"

#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/host_values.h"

enum { SAMPLE_STEP = 64, LEAST_SAMPLE = 16 };
static const double percentile = 0.95;

// Headers hold voxel sizes as floats, so three steps of 0.8 mm come to a little more than 2.4 mm.
static const double tolerance_slack = 1 + 1e-6;

// The surface of a class in one mask. That in the other mask is its neighbour in the list, at index ^ 1.
typedef struct surface {
    vg_point_tree tree;
    float *squares; // of each voxel's distance to the other surface
    float tolerated_square;
    double distance95;
    int64_t within_tolerance;
} surface;

// The value that would be at `rank` if they were sorted. Floats that are not negative are ordered as their bits
// are, so this finds it a bit at a time, in passes that the compiler vectorises.
static float value_at_rank(const float *values, int64_t count, int64_t rank) {
    float found = 0;
    for (uint32_t bits = 0, bit = 1u << 30; bit; bit >>= 1) {
        uint32_t tried_bits = bits | bit;
        float tried;
        memcpy(&tried, &tried_bits, sizeof tried);
        if (isnan(tried)) continue;
        int64_t below = 0;
        for (int64_t i = 0; i < count; i++) below += values[i] < tried;
        if (below <= rank) bits = tried_bits, found = tried;
    }
    return found;
}

typedef struct square_range {
    float enough, limit;
} square_range;

static const square_range every_square = {0, INFINITY};

// The margin is four standard errors of the sample's percentile.
static square_range guess_range(const surface *from, const vg_point_tree *to) {
    int64_t count = from->tree.count / SAMPLE_STEP;
    if (count < LEAST_SAMPLE) return every_square;
    vg_point_leaf leaf = {0};
    for (int64_t i = 0; i < count; i++)
        from->squares[i] = vg_nearest_square(to, from->tree.points[i * SAMPLE_STEP], 0, INFINITY, &leaf);
    double margin = 4 * sqrt(percentile * (1 - percentile) * (double)count);
    int64_t low = (int64_t)(percentile * (double)count - margin),
            high = (int64_t)(percentile * (double)count + margin) + 1;
    return (square_range){value_at_rank(from->squares, count, low),
                          high < count ? nextafterf(value_at_rank(from->squares, count, high), INFINITY)
                                       : INFINITY};
}

// Returns whether the percentile lies in the range. It is interpolated as numpy.percentile does.
static bool measure(surface *from, const vg_point_tree *to, square_range range) {
    const int64_t count = from->tree.count;
    const float beyond_tolerance = nextafterf(from->tolerated_square, INFINITY);
    vg_point_leaf leaf = {0};
    int64_t within = 0;
    for (int64_t i = 0; i < count; i++) {
        vg_point point = from->tree.points[i];
        float square = from->squares[i] = vg_nearest_square(to, point, range.enough, range.limit, &leaf);
        // A result outside the range is only a bound, which may leave open whether the voxel is tolerated.
        if (square < range.enough ? square >= beyond_tolerance
                                  : square == range.limit && square < beyond_tolerance)
            square = vg_nearest_square(to, point, beyond_tolerance, beyond_tolerance, &leaf);
        within += square < beyond_tolerance;
    }
    double position = percentile * (double)(count - 1);
    int64_t rank = (int64_t)position;
    float below = value_at_rank(from->squares, count, rank),
          above = value_at_rank(from->squares, count, vg_min(rank + 1, count - 1));
    double nearer = sqrt((double)below), farther = sqrt((double)above);
    from->distance95 = nearer + (position - (double)rank) * (farther - nearer);
    from->within_tolerance = within;
    return below >= range.enough && above < range.limit;
}

static void build_tree(const void *job, int64_t index, int thread) {
    (void)thread;
    const surface *own = *(surface *const *)job + index;
    if (own->squares) vg_point_tree_build(&own->tree);
}

static void measure_surface(const void *job, int64_t index, int thread) {
    (void)thread;
    surface *all = *(surface *const *)job, *from = &all[index];
    const vg_point_tree *to = &all[index ^ 1].tree;
    if (from->squares && !measure(from, to, guess_range(from, to))) measure(from, to, every_square);
}

void vg_score_surfaces(vg_context *ctx, const char *caller, const vg_class_census *census, int64_t classes,
                       const vg_score_options *options, vg_class_score *scores) {
    surface *surfaces = vg_scratch(ctx, caller, 2 * classes, sizeof *surfaces);
    double tolerance = options->surface_tolerance * tolerance_slack;
    for (int64_t i = 0; surfaces && i < 2 * classes; i++) {
        vg_point *points = census[i / 2].surface[i % 2];
        int64_t count = census[i / 2].surface_count[i % 2];
        if (!points) continue;
        vg_point_box *boxes = vg_scratch(ctx, caller, vg_point_tree_boxes(count), sizeof *boxes);
        surfaces[i] = (surface){{points, count, boxes, options->spacing},
                                vg_scratch(ctx, caller, count, sizeof(float)),
                                .tolerated_square = (float)(tolerance * tolerance)};
    }
    if (!surfaces || !vg_ok(ctx)) return;
    vg_parallel(ctx, 2 * classes, build_tree, &surfaces);
    vg_parallel(ctx, 2 * classes, measure_surface, &surfaces);
    for (int64_t c = 0; c < classes; c++) {
        const surface *a = &surfaces[2 * c], *b = a + 1;
        if (!a->squares) continue;
        scores[c].hausdorff95 = fmax(a->distance95, b->distance95);
        scores[c].distance_cases = 1;
        scores[c].surface_dice =
            (double)(a->within_tolerance + b->within_tolerance) / (double)(a->tree.count + b->tree.count);
    }
}

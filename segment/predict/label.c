// From scores on the model's grid to labels on the scan's.
//
// Scores are interpolated, and not classes, so that borders stay smooth on a finer grid. Doing that for every
// class at every voxel would cost more than many a network: 18 billion values for a CT and 118 classes. But a
// voxel's scores are a weighted mean of the eight corners of its *cell* on the model's grid, so a class that
// beats another at all corners beats it everywhere between them. Hence a cell whose corners agree is filled
// with their label, which is true of most; and in the others only a few *candidates* are interpolated, along
// one axis after the other. Both give the very labels that the full computation would.
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/context.h"
#include "segment/predict/sweep.h"

// Every 64-bit CPU has vectors of this width, and a cell is seldom wider than four voxels.
enum { LANES = 4, CORNERS = 8 };
typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ints __attribute__((vector_size(LANES * sizeof(int32_t))));

static inline floats load(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

static inline ints pick(ints condition, ints if_true, ints if_false) {
    return (condition & if_true) | (~condition & if_false);
}

// ---- The model's own voxels ----

bool vg_fail_not_finite(vg_context *ctx) {
    return vg_fail(ctx, VG_ERROR_NAN, "predict: the model gives NaN or infinite values");
}

int vg_choose(const vg_mask_rule *rule, float threshold, const float *scores, int64_t stride) {
    int choice = 0;
    float best = rule->sigmoid ? threshold : scores[0];
    for (int c = 0; c < rule->outputs; c++) {
        if (!(scores[c * stride] > best)) continue;
        choice = c + rule->sigmoid;
        best = rule->sigmoid ? threshold : scores[c * stride];
    }
    return choice;
}

// The first of the greatest of `count` >= LANES finite scores. The last vector overlaps the one before it.
static int greatest(const float *scores, int count) {
    floats best = load(scores);
    ints places = {0};
    for (int next = LANES; next < count; next += LANES) {
        const int at = (int)vg_min(next, count - LANES);
        const floats values = load(scores + at);
        const ints wins = values > best;
        best = (floats)pick(wins, (ints)values, (ints)best);
        places = pick(wins, (ints){0} + at, places);
    }
    int found = places[0];
    for (int lane = 1; lane < LANES; lane++) {
        const int other = places[lane] + lane;
        if (scores[other] > scores[found] || (scores[other] == scores[found] && other < found)) found = other;
    }
    return found;
}

typedef struct choosing {
    const vg_sweep *sweep;
    const vg_score_plane *plane;
    atomic_bool *is_not_finite;
} choosing;

static void choose_row(const void *argument, int64_t row, int thread) {
    (void)thread;
    const choosing *job = argument;
    const vg_sweep *sweep = job->sweep;
    const vg_mask_rule *rule = &sweep->state->rule;
    const int64_t columns = sweep->scan->grid.size[sweep->axes[VG_COLUMNS]], outputs = rule->outputs;
    const float *scores = job->plane->scores + row * columns * outputs;
    int faults = 0;
    for (int64_t i = 0; i < columns * outputs; i++) faults |= !(fabsf(scores[i]) < INFINITY);
    if (faults) atomic_store(job->is_not_finite, true);
    for (int64_t x = 0; x < columns; x++, scores += outputs)
        job->plane->choices[row * columns + x] =
            (uint8_t)(rule->sigmoid || outputs < 2 * LANES
                          ? vg_choose(rule, vg_sigmoid_threshold(sweep), scores, 1)
                          : greatest(scores, (int)outputs));
}

bool vg_choose_plane(const vg_sweep *sweep, const vg_score_plane *plane) {
    atomic_bool is_not_finite = false;
    vg_parallel(sweep->ctx, sweep->end_row - sweep->first_row, choose_row,
                &(choosing){sweep, plane, &is_not_finite});
    return !is_not_finite || vg_fail_not_finite(sweep->ctx);
}

// ---- One cell ----

// Triples are along the sweep, the rows and the columns.
typedef struct cell {
    const float *corners[CORNERS]; // their scores. Bit 2 of the index is the plane, bit 1 the row
    int64_t first[3], end[3];      // the scan's voxels in it
    int64_t strides[3];
    const float *beyond[3];
} cell;

typedef struct candidates {
    int count;
    uint8_t labels[VG_MAX_CLASSES];
    float corners[CORNERS][VG_MAX_CLASSES];
} candidates;

static void take_candidate(candidates *list, const cell *at, int output, uint8_t label) {
    for (int k = 0; k < CORNERS; k++) list->corners[k][list->count] = at->corners[k][output];
    list->labels[list->count++] = label;
}

// A class drops out if the one that is best in the cell's middle beats it at every corner.
static void find_candidates(const vg_sweep *sweep, const cell *at, candidates *list) {
    const vg_mask_rule *rule = &sweep->state->rule;
    const int outputs = (int)rule->outputs;
    const float *const *v = at->corners;
    list->count = 0;
    if (rule->sigmoid || sweep->probabilities || outputs < 2 * LANES) {
        for (int c = 0; c < outputs; c++) take_candidate(list, at, c, rule->labels[c + rule->sigmoid]);
        return;
    }
    float sums[VG_MAX_CLASSES], bar[CORNERS];
    int32_t stays[VG_MAX_CLASSES];
    for (int c = 0; c < outputs; c++)
        sums[c] = ((v[0][c] + v[1][c]) + (v[2][c] + v[3][c])) + ((v[4][c] + v[5][c]) + (v[6][c] + v[7][c]));
    const int favourite = greatest(sums, outputs);
    for (int k = 0; k < CORNERS; k++) bar[k] = v[k][favourite];
    for (int c = 0; c < outputs; c++) {
        int32_t anywhere = 0;
        for (int k = 0; k < CORNERS; k++) anywhere |= v[k][c] >= bar[k];
        stays[c] = anywhere;
    }
    int kept[VG_MAX_CLASSES], count = 0;
    for (int c = 0; c < outputs; c++) {
        kept[count] = c;
        count += stays[c];
    }
    for (int i = 0; i < count; i++) take_candidate(list, at, kept[i], rule->labels[kept[i]]);
}

static inline void interpolate(float *restrict result, const float *near, const float *far, float beyond,
                               int count) {
    for (int c = 0; c < count; c++) result[c] = near[c] + beyond * (far[c] - near[c]);
}

// A lane for each voxel along the cell's row. `left` and `right` are the scores at that row's ends.
static void label_run(const vg_sweep *sweep, const cell *at, const candidates *list, const float *left,
                      const float *right, uint8_t *mask) {
    const bool sigmoid = sweep->state->rule.sigmoid;
    for (int64_t x = at->first[2]; x < at->end[2]; x += LANES) {
        const int64_t count = vg_min(LANES, at->end[2] - x);
        floats beyond = {0}, best = (floats){0} + (sigmoid ? vg_sigmoid_threshold(sweep) : -INFINITY);
        ints labels = {0};
        for (int lane = 0; lane < LANES; lane++) beyond[lane] = at->beyond[2][x + vg_min(lane, count - 1)];
        for (int c = 0; c < list->count; c++) {
            const floats scores = left[c] + beyond * (right[c] - left[c]);
            const ints wins = scores > best;
            if (!sigmoid) best = (floats)pick(wins, (ints)scores, (ints)best);
            labels = pick(wins, (ints){0} + list->labels[c], labels);
        }
        for (int lane = 0; lane < count; lane++) mask[(x + lane) * at->strides[2]] = (uint8_t)labels[lane];
    }
}

static void to_probabilities(float *scores, int count, bool sigmoid) {
    float most = scores[0], sum = 0;
    for (int c = 0; c < count; c++) most = scores[c] > most ? scores[c] : most;
    for (int c = 0; c < count; c++) sum += scores[c] = expf(sigmoid ? -scores[c] : scores[c] - most);
    for (int c = 0; c < count; c++) scores[c] = sigmoid ? 1 / (1 + scores[c]) : scores[c] / sum;
}

static void add_probabilities(const vg_sweep *sweep, const cell *at, const float *left, const float *right,
                              float *to) {
    const int outputs = (int)sweep->state->rule.outputs;
    const int64_t voxels = vg_volume(sweep->scan->scan_size);
    float scores[VG_MAX_CLASSES] = {0};
    for (int64_t x = at->first[2]; x < at->end[2]; x++) {
        interpolate(scores, left, right, at->beyond[2][x], outputs);
        if (sweep->blends_logits) to_probabilities(scores, outputs, sweep->state->rule.sigmoid);
        for (int c = 0; c < outputs; c++) to[c * voxels + x * at->strides[2]] += sweep->share * scores[c];
    }
}

static void interpolate_cell(const vg_sweep *sweep, const cell *at) {
    candidates list;
    float face[4][VG_MAX_CLASSES], ends[2][VG_MAX_CLASSES];
    find_candidates(sweep, at, &list);
    for (int64_t z = at->first[0]; z < at->end[0]; z++) {
        for (int k = 0; k < 4; k++)
            interpolate(face[k], list.corners[k], list.corners[4 + k], at->beyond[0][z], list.count);
        for (int64_t y = at->first[1]; y < at->end[1]; y++) {
            const int64_t row = sweep->scan->grid.scan_origin + z * at->strides[0] + y * at->strides[1];
            for (int k = 0; k < 2; k++)
                interpolate(ends[k], face[k], face[2 + k], at->beyond[1][y], list.count);
            label_run(sweep, at, &list, ends[0], ends[1], sweep->state->mask + row);
            if (sweep->probabilities)
                add_probabilities(sweep, at, ends[0], ends[1], sweep->probabilities + row);
        }
    }
}

static void fill_cell(const cell *at, uint8_t *mask, uint8_t label) {
    const int64_t first_x = at->first[2], end_x = at->end[2], stride = at->strides[2];
    for (int64_t z = at->first[0]; z < at->end[0]; z++)
        for (int64_t y = at->first[1]; y < at->end[1]; y++) {
            uint8_t *row = mask + z * at->strides[0] + y * at->strides[1];
            for (int64_t x = first_x; x < end_x; x++) row[x * stride] = label;
        }
}

// ---- The cells between two planes ----

typedef struct labelling {
    const vg_sweep *sweep;
    int64_t index;
    const vg_score_plane *planes[2];
} labelling;

static void label_row(const void *argument, int64_t row, int thread) {
    (void)thread;
    const labelling *job = argument;
    const vg_sweep *sweep = job->sweep;
    const vg_model_grid *grid = &sweep->scan->grid;
    const vg_mask_rule *rule = &sweep->state->rule;
    const vg_axis_return *across = &sweep->returns[sweep->axes[VG_COLUMNS]];
    const int64_t columns = grid->size[sweep->axes[VG_COLUMNS]],
                  position[3] = {job->index, sweep->first_row + row};
    const int64_t down = sweep->returns[sweep->axes[VG_ROWS]].reaches[position[1]] * columns;
    cell at;
    for (int role = 0; role < 3; role++) {
        const vg_axis_return *back = &sweep->returns[sweep->axes[role]];
        at.first[role] = back->firsts[position[role]];
        at.end[role] = back->firsts[position[role] + 1];
        at.strides[role] = grid->scan_strides[sweep->axes[role]];
        at.beyond[role] = back->beyond;
    }
    for (int64_t x = 0; x < columns && at.first[0] < at.end[0] && at.first[1] < at.end[1]; x++) {
        at.first[2] = across->firsts[x];
        at.end[2] = across->firsts[x + 1];
        if (at.first[2] == at.end[2]) continue;
        const uint8_t choice = job->planes[0]->choices[row * columns + x];
        bool corners_agree = !sweep->probabilities;
        for (int k = 0; k < CORNERS; k++) {
            const int64_t voxel = row * columns + x + (k & 2 ? down : 0) + (k & 1 ? across->reaches[x] : 0);
            at.corners[k] = job->planes[k >> 2]->scores + voxel * rule->outputs;
            corners_agree &= job->planes[k >> 2]->choices[voxel] == choice;
        }
        if (corners_agree)
            fill_cell(&at, sweep->state->mask + grid->scan_origin, rule->labels[choice]);
        else
            interpolate_cell(sweep, &at);
    }
}

void vg_label_between(const vg_sweep *sweep, int64_t index, const vg_score_plane *near,
                      const vg_score_plane *far) {
    vg_parallel(sweep->ctx, sweep->end_labelled_row - sweep->first_row, label_row,
                &(labelling){sweep, index, {near, far}});
}

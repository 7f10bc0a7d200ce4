// Lists the taps of pooling, resampling and padding. Each is a product of three maps along one axis, so the
// tables grow with the sides of a volume and not with its voxels.
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "kernels/shared/indexing.h"

// Taps at first + j step, for j below `count`. The first has its own weight, and the others share one.
typedef struct footprint {
    int64_t first, step, count, first_place;
    double first_weight, weight;
} footprint;

static footprint single(int64_t index) {
    return (footprint){index, .count = 1, .first_weight = 1};
}

static footprint sliding(const vg_resampling *w, int axis, int64_t in, int64_t o) {
    int64_t start = o * w->stride[axis] - w->padding[axis], step = w->dilation[axis];
    int64_t skipped = vg_max(0, vg_ceil_div(-start, step));
    int64_t count = vg_max(0, vg_min(w->kernel[axis], vg_ceil_div(in - start, step)) - skipped);
    int64_t padded = vg_min(w->kernel[axis], in + w->padding[axis] - start);
    int64_t divisor = w->divisor ? (axis == 0 ? w->divisor : 1) : w->counts_padding ? padded : count;
    double weight = 1 / (double)vg_max(1, divisor);
    return (footprint){start + skipped * step, step, count, skipped, weight, weight};
}

static footprint adaptive(int64_t in, int64_t out, int64_t o) {
    __extension__ typedef __int128 wide;
    int64_t first = (int64_t)((wide)o * in / out), end = (int64_t)(((wide)(o + 1) * in + out - 1) / out);
    double weight = 1 / (double)(end - first);
    return (footprint){first, 1, end - first, 0, weight, weight};
}

// In single precision, where PyTorch's rounding decides some of the indices.
static footprint nearest(const vg_resampling *w, int axis, int64_t in, int64_t o) {
    float at = w->align_corners ? (float)o : (float)o + 0.5F;
    return single(vg_min((int64_t)(at * (float)w->scale[axis]), in - 1));
}

static footprint linear(const vg_resampling *w, int axis, int64_t in, int64_t o) {
    double at =
        w->align_corners ? w->scale[axis] * (double)o : fmax(0, w->scale[axis] * ((double)o + 0.5) - 0.5);
    int64_t below = vg_min((int64_t)at, in - 1);
    double past = at - (double)below;
    return below == in - 1 || past == 0 ? single(below) : (footprint){below, 1, 2, 0, 1 - past, past};
}

static footprint footprint_at(const vg_resampling *w, int axis, int64_t in, int64_t out, int64_t o) {
    int64_t i = o - w->padding[axis];
    switch (w->kind) {
    case VG_RESAMPLE_POOL: return sliding(w, axis, in, o);
    case VG_RESAMPLE_ADAPTIVE: return adaptive(in, out, o);
    case VG_RESAMPLE_NEAREST: return nearest(w, axis, in, o);
    case VG_RESAMPLE_LINEAR: return linear(w, axis, in, o);
    case VG_RESAMPLE_REFLECT: return single(i < 0 ? -i : i < in ? i : 2 * (in - 1) - i);
    case VG_RESAMPLE_REPLICATE: return single(vg_max(0, vg_min(i, in - 1)));
    case VG_RESAMPLE_CIRCULAR: return single((i + in) % in);
    }
    return single(0);
}

typedef struct listing {
    const vg_resampling *resampling;
    const int64_t *in, *out; // of the forward pass
    bool transposed;
    vg_index *cursors; // per numbered index; each tap moves its owner's on
    vg_tap *taps;      // NULL to count only
} listing;

static void list_taps(const listing *list) {
    const int64_t *kernel = list->resampling->kernel;
    const int64_t place_steps[3] = {kernel[1] * kernel[2], kernel[2], 1};
    vg_index *cursors = list->cursors;
    for (int axis = 0; axis < 3; axis++) {
        for (int64_t o = 0; o < list->out[axis]; o++) {
            footprint w = footprint_at(list->resampling, axis, list->in[axis], list->out[axis], o);
            for (int64_t j = 0; j < w.count; j++) {
                int64_t i = w.first + j * w.step, slot = cursors[list->transposed ? i : o]++;
                double weight = j ? w.weight : w.first_weight;
                if (list->taps)
                    list->taps[slot] = (vg_tap){list->transposed ? o : i, weight, (float)weight,
                                                (int)((w.first_place + j) * place_steps[axis])};
            }
        }
        cursors += (list->transposed ? list->in : list->out)[axis];
    }
}

static int64_t count_taps(const listing *list) {
    int64_t count = 0;
    for (int axis = 0; axis < 3; axis++)
        for (int64_t o = 0; o < list->out[axis] && count < INT64_MAX / 64; o++)
            count += footprint_at(list->resampling, axis, list->in[axis], list->out[axis], o).count;
    return vg_min(count, INT64_MAX / 64);
}

vg_stored_taps vg_index_taps(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    const int64_t *from = x->shape.dims + 2, *to = call->out[0].shape.dims + 2;
    bool transposed = call->kernel == VG_KERNEL_RESAMPLE_GRAD || call->kernel == VG_KERNEL_MAX_POOL_GRAD;
    listing list = {&call->params.resampling, transposed ? to : from, transposed ? from : to,
                    .transposed = transposed};
    int64_t numbers = to[0] + to[1] + to[2], start_bytes = (numbers + 2) * (int64_t)sizeof(vg_index);
    vg_stored_taps tables = {{vg_view_along(x, 2).outer,
                              vg_view_along(x, 4).inner,
                              {from[0], from[1], from[2]},
                              .to = {to[0], to[1], to[2]}},
                             .bytes = start_bytes + count_taps(&list) * (int64_t)sizeof(vg_tap)};
    vg_index *starts = tables.block = vg_take_data(ctx, tables.bytes, call->op);
    if (!starts) return tables;
    // A counting sort: the counts are made two places on, so that the cursors end as the starts.
    memset(starts, 0, (size_t)start_bytes);
    list.cursors = starts + 2;
    list_taps(&list);
    for (int64_t i = 2; i < numbers + 2; i++) starts[i] += starts[i - 1];
    list.cursors = starts + 1;
    list.taps = (vg_tap *)(starts + numbers + 2);
    list_taps(&list);
    tables.table.starts = starts;
    tables.table.taps = list.taps;
    return tables;
}

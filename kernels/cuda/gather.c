// Launches for the kernels in device/gather.cu and device/grid.cu.
#include "kernels/cuda/kernels.h"
#include "kernels/shared/gather_table.h"

// The kernels move integers with the module of VG_F32.
static void launch(vg_context *ctx, const char *kernel, vg_dtype dtype, int64_t count,
                   const vg_gather_arguments *p) {
    vg_gpu_launch(
        ctx,
        (vg_launch){VG_GATHER, kernel, vg_is_floating(dtype) ? dtype : VG_F32, .blocks = vg_blocks_for(count)},
        p, sizeof *p);
}

// ---- The sums of device/fixed_sums.cuh ----

// `bytes` is a multiple of 4.
static void clear(vg_context *ctx, void *block, int64_t bytes) {
    vg_fill_arguments p = {.y = block, .count = bytes / (int64_t)sizeof(float), .inner = 1, .period = 1};
    vg_gpu_launch(ctx,
                  (vg_launch){VG_POINTWISE, "fill", VG_F32, .blocks = vg_blocks_for(vg_ceil_div(p.count, 4))},
                  &p, sizeof p);
}

static int64_t words_for(const vg_array *base, int method) {
    return vg_array_numel(base) * (method == VG_SCATTER_ADD_REALS && base->dtype == VG_F64 ? 2 : 1);
}

static int64_t bytes_for(const vg_array *base, int method) {
    int64_t exponents = method == VG_SCATTER_ADD_REALS ? vg_array_numel(base) : 0;
    return words_for(base, method) * (int64_t)sizeof(uint64_t) + exponents * (int64_t)sizeof(unsigned);
}

// One for each element of the base, which gets at most `terms` terms.
static vg_fixed_sums take_sums(vg_context *ctx, const char *op, const vg_array *base, int method,
                               int64_t terms) {
    vg_fixed_sums sums = {vg_gpu_take(ctx, bytes_for(base, method), op), .term_bits = 62};
    if (sums.words) sums.exponents = (unsigned *)(sums.words + words_for(base, method));
    for (; terms > 1; terms = vg_ceil_div(terms, 2)) sums.term_bits--;
    clear(ctx, sums.words, bytes_for(base, method));
    return sums;
}

// ---- Gathers and scatters ----

static vg_gather_arguments gather_arguments(const vg_call *call, const vg_array *base, const vg_array *dense) {
    vg_gather_table table = vg_index_gather(call);
    return (vg_gather_arguments){table.walk,
                                 table.count,
                                 table.length,
                                 table.stride,
                                 vg_array_numel(base),
                                 vg_gpu_labels(&call->in[1]),
                                 vg_on_device(base),
                                 vg_on_device(dense),
                                 .element_bytes = vg_dtype_size(base->dtype),
                                 .allows_negative = call->params.indexing.allows_negative};
}

void vg_gpu_gather(vg_context *ctx, const vg_call *call) {
    if (!vg_gpu_check_labels(ctx, call)) return;
    vg_gather_arguments p = gather_arguments(call, &call->in[0], &call->out[0]);
    p.sums.words = (unsigned long long *)vg_on_device(&call->in[2]);
    launch(ctx, "gather", VG_F32, p.count, &p);
}

// `rivals` elements of the source may have the same place. A single one that is added to zeros is only written.
static int method_of(const vg_call *call, int64_t rivals) {
    bool adds = call->params.indexing.adds;
    if (rivals == 1 && !call->out[1].buffer && !(adds && call->in[2].buffer)) return VG_SCATTER_WRITE;
    if (!adds) return VG_SCATTER_COMPETE;
    return vg_is_floating(call->out[0].dtype) ? VG_SCATTER_ADD_REALS : VG_SCATTER_ADD_INTEGERS;
}

void vg_gpu_scatter(vg_context *ctx, const vg_call *call) {
    if (!vg_gpu_check_labels(ctx, call)) return;
    const vg_array *base = &call->out[0], *winners = &call->out[1];
    int axis = call->params.indexing.axis;
    int64_t rivals = vg_max(call->in[0].shape.dims[axis], call->in[1].shape.dims[axis]);
    vg_gather_arguments p = gather_arguments(call, base, &call->in[0]);
    p.start = vg_on_device(&call->in[2]);
    p.method = method_of(call, rivals);
    if (p.method == VG_SCATTER_WRITE) {
        launch(ctx, "write_base", base->dtype, p.base_count, &p);
        launch(ctx, "scatter", base->dtype, p.count, &p);
        return;
    }
    if (winners->buffer) {
        p.sums.words = (unsigned long long *)vg_on_device(winners);
        clear(ctx, p.sums.words, winners->buffer->bytes);
    } else {
        p.sums = take_sums(ctx, call->op, base, p.method, rivals);
    }
    for (int passes = p.method == VG_SCATTER_ADD_REALS ? 2 : 1; p.sums.pass < passes; p.sums.pass++)
        launch(ctx, "scatter", base->dtype, p.count, &p);
    launch(ctx, "write_base", base->dtype, p.base_count, &p);
    if (!winners->buffer) vg_gpu_give(ctx, p.sums.words, bytes_for(base, p.method));
}

// ---- Grids ----

// `volume` is x or its gradient, and `sampled` is y or its gradient.
static vg_grid_arguments grid_arguments(const vg_call *call, const vg_array *volume, const vg_array *sampled) {
    const vg_grid_sampling *mode = &call->params.grid;
    const int64_t *size = volume->shape.dims;
    return (vg_grid_arguments){.grid = vg_on_device(&call->in[1]),
                               .y = vg_on_device(sampled),
                               .samples = size[0],
                               .channels = size[1],
                               .positions = vg_array_positions(sampled),
                               .voxels = vg_array_positions(volume),
                               .size = {(int)size[4], (int)size[3], (int)size[2]},
                               .nearest = mode->nearest,
                               .align_corners = mode->align_corners,
                               .clamps = mode->padding != VG_GRID_ZEROS,
                               .reflects = mode->padding == VG_GRID_REFLECTION};
}

static void launch_grid(vg_context *ctx, const vg_call *call, const char *kernel, const vg_grid_arguments *p) {
    vg_gpu_launch(
        ctx,
        (vg_launch){VG_GRID, kernel, call->in[0].dtype, .blocks = vg_blocks_for(p->samples * p->positions)}, p,
        sizeof *p);
}

void vg_gpu_grid_sample(vg_context *ctx, const vg_call *call) {
    vg_grid_arguments p = grid_arguments(call, &call->in[0], &call->out[0]);
    p.x = vg_on_device(&call->in[0]);
    launch_grid(ctx, call, "grid_sample", &p);
}

// The first pass over the terms of dx also gives the grid's gradient.
void vg_gpu_grid_sample_grad(vg_context *ctx, const vg_call *call) {
    const vg_array *dx = &call->out[0];
    vg_grid_arguments p = grid_arguments(call, dx->buffer ? dx : &call->in[2], &call->in[0]);
    p.x = vg_on_device(&call->in[2]), p.dgrid = vg_on_device(&call->out[1]);
    if (dx->buffer) p.dx = take_sums(ctx, call->op, dx, VG_SCATTER_ADD_REALS, p.positions);
    launch_grid(ctx, call, "grid_sample_grad", &p);
    if (!dx->buffer) return;
    p.dgrid = NULL, p.dx.pass = 1;
    launch_grid(ctx, call, "grid_sample_grad", &p);
    vg_gather_arguments sums = {.base_count = vg_array_numel(dx),
                                .base = vg_on_device(dx),
                                .sums = p.dx,
                                .method = VG_SCATTER_ADD_REALS};
    launch(ctx, "write_base", dx->dtype, sums.base_count, &sums);
    vg_gpu_give(ctx, p.dx.words, bytes_for(dx, VG_SCATTER_ADD_REALS));
}

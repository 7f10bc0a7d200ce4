// The collective calls on tensors. They go through host memory.
#include <string.h>

#include "core/arithmetic.h"
#include "core/ranks/link.h"
#include "core/tensor/tensor.h"

// A planar copy on the host that nothing else refers to; absent on failure.
static vg_array own_copy(vg_context *ctx, const char *caller, vg_tensor tensor) {
    const vg_slot *slot = vg_use(ctx, tensor, caller, "tensor");
    if (!slot || !vg_check_dtype(ctx, caller, slot->array.dtype)) return (vg_array){0};
    vg_array copy = vg_array_spec(slot->array.dtype, slot->array.shape);
    if (vg_array_allocate(ctx, caller, &copy)) vg_array_copy(ctx, &copy, &slot->array);
    return copy;
}

static uint64_t fingerprint_from_axis(const vg_array *array, int first) {
    uint64_t hash = vg_fingerprint(0, &array->dtype, sizeof array->dtype);
    for (int axis = first; axis < array->shape.rank; axis++)
        hash = vg_fingerprint(hash, &array->shape.dims[axis], sizeof(int64_t));
    return hash;
}

vg_tensor vg_ranks_sum(vg_tensor tensor) {
    const char *caller = "ranks_sum";
    vg_context *ctx = tensor.context;
    if (!ctx) return vg_failed_tensor(ctx);
    vg_array sum = own_copy(ctx, caller, tensor);
    vg_check_summable(ctx, caller, sum.dtype);
    vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_SUM, caller, vg_array_data(&sum), vg_array_numel(&sum),
                                   sum.dtype, .fingerprint = fingerprint_from_axis(&sum, 0)});
    return vg_tensor_adopt(ctx, sum, NULL);
}

// Every rank sends as many rows as the one with the most.
static vg_array join_rows(vg_context *ctx, const char *caller, const vg_array *own, const int64_t *rows) {
    int64_t row_bytes = vg_shape_span(&own->shape, 1, own->shape.rank) * vg_dtype_size(own->dtype), most = 0;
    vg_array joined = vg_array_like(own);
    joined.shape.dims[0] = 0;
    for (int rank = 0; rank < ctx->rank_count; rank++) {
        most = vg_max(most, rows[rank]);
        joined.shape.dims[0] += rows[rank];
    }
    int64_t each = most * row_bytes;
    vg_array room = vg_array_spec(VG_U8, VG_SHAPE(ctx->rank_count + 1, each));
    char *all = vg_array_allocate(ctx, caller, &joined) && vg_array_allocate(ctx, caller, &room)
                    ? vg_array_data(&room)
                    : NULL;
    char *padded = all ? memset(all + ctx->rank_count * each, 0, (size_t)each) : NULL,
         *next = vg_array_data(&joined);
    if (padded) memcpy(padded, vg_array_data(own), (size_t)(rows[ctx->rank] * row_bytes));
    vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_GATHER, caller, all, each, .own = padded});
    for (int rank = 0; all && vg_ok(ctx) && rank < ctx->rank_count; next += rows[rank++] * row_bytes)
        memcpy(next, all + rank * each, (size_t)(rows[rank] * row_bytes));
    vg_array_drop(ctx, &room);
    return joined;
}

vg_tensor vg_ranks_gather(vg_tensor tensor) {
    const char *caller = "ranks_gather";
    vg_context *ctx = tensor.context;
    if (!ctx) return vg_failed_tensor(ctx);
    vg_array own = own_copy(ctx, caller, tensor), joined = {0};
    if (own.shape.rank == 0) vg_fail(ctx, VG_ERROR_SHAPE, "%s: tensor needs an axis, but is a scalar", caller);
    if (!ctx->link) return vg_tensor_adopt(ctx, own, NULL);
    int64_t bytes = ctx->rank_count * (int64_t)sizeof(int64_t), *rows = vg_take_record(ctx, bytes, caller);
    if (vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_GATHER, caller, rows, sizeof *rows,
                                       .fingerprint = fingerprint_from_axis(&own, 1), .own = own.shape.dims}))
        joined = join_rows(ctx, caller, &own, rows);
    vg_give_record(ctx, rows, bytes);
    vg_array_drop(ctx, &own);
    return vg_tensor_adopt(ctx, joined, NULL);
}

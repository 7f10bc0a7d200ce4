#include "voxgrad/random.h"

#include <inttypes.h>
#include <math.h>

#include "core/options.h"
#include "core/tensor/draw.h"
#include "core/tensor/tensor.h"
#include "core/types/convert.h"

enum { DRAWS_PER_TASK = 2048 };

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Each draw uses one counter value.
static void next_block(vg_rng *rng, uint64_t halves[2]) {
    uint32_t word[4] = {(uint32_t)rng->position, (uint32_t)(rng->position >> 32), (uint32_t)rng->stream,
                        (uint32_t)(rng->stream >> 32)};
    uint32_t key[2] = {(uint32_t)rng->seed, (uint32_t)(rng->seed >> 32)};
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xD2511F53U * word[0], second = (uint64_t)0xCD9E8D57U * word[2];
        word[0] = (uint32_t)(second >> 32) ^ word[1] ^ key[0];
        word[1] = (uint32_t)second;
        word[2] = (uint32_t)(first >> 32) ^ word[3] ^ key[1];
        word[3] = (uint32_t)first;
        key[0] += 0x9E3779B9U;
        key[1] += 0xBB67AE85U;
    }
    halves[0] = (uint64_t)word[1] << 32 | word[0];
    halves[1] = (uint64_t)word[3] << 32 | word[2];
    rng->position++;
}

static double unit_interval(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

uint64_t vg_rng_bits(vg_rng *rng) {
    uint64_t halves[2];
    next_block(rng, halves);
    return halves[0];
}

double vg_rng_uniform(vg_rng *rng) {
    return unit_interval(vg_rng_bits(rng));
}

double vg_rng_normal(vg_rng *rng) {
    uint64_t halves[2];
    next_block(rng, halves);
    return sqrt(-2 * log(1 - unit_interval(halves[0]))) * cos(2 * M_PI * unit_interval(halves[1]));
}

// Reducing 128 bits leaves a bias below 2^-64 without rejection, which would make positions depend on values.
int64_t vg_rng_int(vg_rng *rng, int64_t low, int64_t high) {
    __extension__ typedef unsigned __int128 wide;
    uint64_t halves[2];
    next_block(rng, halves);
    if (high <= low) return low;
    uint64_t offset = (uint64_t)(((wide)halves[1] << 64 | halves[0]) % ((uint64_t)high - (uint64_t)low));
    return (int64_t)((uint64_t)low + offset);
}

// The last stream, which a caller's generator with the same seed is unlikely to pick.
void vg_seed(vg_context *ctx, uint64_t seed) {
    if (ctx) ctx->rng = (vg_rng){.seed = seed, .stream = UINT64_MAX};
}

typedef struct vg_draw {
    enum { NORMAL, UNIFORM, WHOLE } distribution;
    double low, high;
    double deviation;
    int64_t whole_low, whole_high;
    vg_rng rng;
    vg_strided target;
    int64_t count;
} draw_job;

static double draw_uniform(const draw_job *job, vg_rng *rng) {
    double value = vg_round_to(job->target.dtype, job->low + (job->high - job->low) * vg_rng_uniform(rng));
    return value < job->high ? value : job->low; // rounding may reach the open end
}

// Rounds as vg_mul_scalar would on the result of vg_randn.
static double draw_normal(const draw_job *job, vg_rng *rng) {
    double value = vg_rng_normal(rng);
    return job->deviation == 1 ? value : vg_round_to(job->target.dtype, value) * job->deviation;
}

static void draw(const void *argument, int64_t task, int thread) {
    (void)thread;
    const draw_job *job = argument;
    int64_t first = task * DRAWS_PER_TASK, count = vg_min(DRAWS_PER_TASK, job->count - first);
    vg_rng rng = job->rng;
    rng.position += (uint64_t)first;
    vg_wide_value values[DRAWS_PER_TASK];
    for (int64_t i = 0; i < count; i++) {
        if (job->distribution == WHOLE)
            values[i].whole = vg_rng_int(&rng, job->whole_low, job->whole_high);
        else
            values[i].real = job->distribution == NORMAL ? draw_normal(job, &rng) : draw_uniform(job, &rng);
    }
    vg_strided source = {values, job->distribution == WHOLE ? VG_I64 : VG_F64, 1};
    vg_convert(vg_strided_at(job->target, first, 1), source, count);
}

static void fill(vg_context *ctx, draw_job *job, void *data) {
    job->target = (vg_strided){data, job->target.dtype, 1};
    vg_parallel(ctx, vg_ceil_div(job->count, DRAWS_PER_TASK), draw, job);
}

void vg_forget_draw(vg_context *ctx, vg_buffer *buffer) {
    vg_give_record(ctx, buffer->undrawn, sizeof(draw_job));
    buffer->undrawn = NULL;
}

bool vg_draw_now(vg_context *ctx, const char *caller, vg_buffer *buffer) {
    buffer->data = vg_take_data(ctx, buffer->bytes, caller);
    if (!buffer->data) return false;
    fill(ctx, buffer->undrawn, buffer->data);
    vg_forget_draw(ctx, buffer);
    return true;
}

bool vg_redraw_as_normal(vg_tensor tensor, double deviation) {
    draw_job *job = vg_is_valid(tensor) ? vg_slot_at(tensor)->array.buffer->undrawn : NULL;
    if (!job) return false;
    job->distribution = NORMAL;
    job->deviation = vg_round_to(job->target.dtype, deviation);
    job->rng = tensor.context->rng;
    tensor.context->rng.position += (uint64_t)job->count;
    return true;
}

static vg_tensor random_tensor(vg_context *ctx, const char *caller, vg_array array, draw_job job) {
    if (job.distribution != WHOLE && !vg_is_floating(array.dtype))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: dtype must be f32 or f64, but is %s", caller,
                vg_dtype_name(array.dtype));
    if (!vg_ok(ctx) || !(ctx->lazy_init ? vg_array_begin : vg_array_allocate)(ctx, caller, &array))
        return vg_failed_tensor(ctx);
    job.rng = ctx->rng;
    job.target.dtype = array.dtype;
    job.count = vg_array_numel(&array);
    if (!ctx->lazy_init)
        fill(ctx, &job, vg_array_data(&array));
    else if ((array.buffer->undrawn = vg_take_record(ctx, sizeof job, caller)))
        *array.buffer->undrawn = job;
    if (vg_ok(ctx)) ctx->rng.position += (uint64_t)job.count;
    return vg_tensor_adopt(ctx, array, NULL);
}

vg_tensor vg_randn(vg_context *ctx, vg_dtype dtype, vg_shape shape) {
    return random_tensor(ctx, "randn", vg_array_spec(dtype, shape), (draw_job){NORMAL, .deviation = 1});
}

vg_tensor vg_rand(vg_context *ctx, vg_dtype dtype, vg_shape shape, double low, double high) {
    if (!(low < high) || !isfinite(high - low))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "rand: needs finite low < high, but they are %g and %g", low, high);
    return random_tensor(ctx, "rand", vg_array_spec(dtype, shape),
                         (draw_job){UNIFORM, .low = low, .high = high});
}

vg_tensor vg_randint(vg_context *ctx, vg_dtype dtype, vg_shape shape, int64_t low, int64_t high) {
    static const int64_t exact_range[][2] = {[VG_F32] = {-(1 << 24), 1 << 24},
                                             [VG_F64] = {-((int64_t)1 << 53), (int64_t)1 << 53},
                                             [VG_U8] = {0, UINT8_MAX},
                                             [VG_I32] = {INT32_MIN, INT32_MAX},
                                             [VG_I64] = {INT64_MIN, INT64_MAX}};
    if (vg_check_dtype(ctx, "randint", dtype) &&
        (low >= high || low < exact_range[dtype][0] || high - 1 > exact_range[dtype][1]))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "randint: [%" PRId64 ", %" PRId64 ") is empty or does not fit in %s",
                low, high, vg_dtype_name(dtype));
    return random_tensor(ctx, "randint", vg_array_spec(dtype, shape),
                         (draw_job){WHOLE, .whole_low = low, .whole_high = high});
}

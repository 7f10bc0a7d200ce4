// The Q4_K quantizer. For each block it minimises the squared error in three steps:
//  1. each sub-block gets a free ladder of 16 levels, the best of several starts after least squares;
//  2. d and dmin are set by the largest of those, and each sub-block searches the nearby 6-bit pairs;
//  3. d and dmin are fitted again to those choices, and kept if that helps.
// It is compiled once, so the bytes do not depend on the instruction set.
#include <inttypes.h>
#include <string.h>

#include "core/tensor/tensor.h"
#include "core/types/half.h"
#include "core/types/q4k.h"

enum { TOP_NIBBLE = 15, TOP_FACTOR = 63, QUAD = 4, QUADS = VG_Q4K_SUB_VALUES / QUAD };

// What the largest d and dmin reach together.
static const float LOWEST = -TOP_FACTOR * VG_LARGEST_HALF;
static const float HIGHEST = (TOP_NIBBLE - 1) * TOP_FACTOR * VG_LARGEST_HALF;

// Far below the smallest half; a narrower step could overflow its inverse.
static const float NO_STEP = 1e-20F;

typedef float quad __attribute__((vector_size(QUAD * sizeof(float))));
typedef int32_t int_quad __attribute__((vector_size(QUAD * sizeof(float))));

typedef struct sub_block {
    quad values[QUADS], present[QUADS]; // padding is 0 in both
    int count;
} sub_block;

// Level q is step * q - drop.
typedef struct ladder {
    float step, drop;
} ladder;

// Sums over a sub-block of each value's nearest level q and what is left over, r.
typedef struct misfit {
    double q, qq, r, rq, rr;
} misfit;

static double total(quad x) {
    return (x[0] + x[1]) + (x[2] + x[3]);
}

static quad nearest_levels(quad values, ladder levels) {
    quad exact = (values + levels.drop) * (levels.step > NO_STEP ? 1 / levels.step : 0) + 0.5F;
    int_quad too_high = exact > TOP_NIBBLE;
    int_quad inside = __builtin_convertvector((quad)((int_quad)exact & (exact > 0) & ~too_high), int_quad);
    return __builtin_convertvector(inside | (too_high & TOP_NIBBLE), quad);
}

static inline misfit measure(const sub_block *sub, ladder levels) {
    quad q = {0}, qq = {0}, r = {0}, rq = {0}, rr = {0};
    for (int i = 0; i < QUADS; i++) {
        quad level = nearest_levels(sub->values[i], levels) * sub->present[i];
        quad left = (sub->values[i] - (level * levels.step - levels.drop)) * sub->present[i];
        q += level, qq += level * level, r += left, rq += left * level, rr += left * left;
    }
    return (misfit){total(q), total(qq), total(r), total(rq), total(rr)};
}

// Moves the ladder to the least squares of the levels that it has picked, and returns the error there.
static double settle(const sub_block *sub, ladder *levels) {
    misfit m = measure(sub, *levels);
    double determinant = m.qq * sub->count - m.q * m.q;
    if (determinant <= 0) return m.rr;
    double wider = (m.rq * sub->count - m.r * m.q) / determinant, higher = (m.r - wider * m.q) / sub->count;
    if (higher > levels->drop) higher = levels->drop, wider = (m.rq - higher * m.q) / m.qq;
    *levels = (ladder){(float)(levels->step + wider), (float)(levels->drop - higher)};
    return m.rr - 2 * (wider * m.rq + higher * m.r) + wider * wider * m.qq + 2 * wider * higher * m.q +
           higher * higher * sub->count;
}

// The starts put each end of the ladder at the extreme value, or this share of a step inside or outside it.
static ladder free_ladder(const sub_block *sub) {
    static const float insets[] = {0, 0.3F, -0.3F, 0.6F};
    float low = 0, high = sub->values[0][0];
    for (int i = 0; i < sub->count; i++) {
        float value = sub->values[i / QUAD][i % QUAD];
        low = value < low ? value : low;
        high = value > high ? value : high;
    }
    ladder best = {0};
    double least = INFINITY;
    for (int start = 0; start < VG_COUNT_OF(insets) * VG_COUNT_OF(insets); start++) {
        float below = insets[start / VG_COUNT_OF(insets)], above = insets[start % VG_COUNT_OF(insets)];
        float step = (high - low) / (TOP_NIBBLE + below + above), drop = -low - below * step;
        ladder levels = {step, drop > 0 ? drop : 0};
        double error = settle(sub, &levels);
        if (error < least) least = error, best = levels;
    }
    return best;
}

typedef struct encoding {
    uint16_t d, dmin;
    int scales[VG_Q4K_SUBS], minimums[VG_Q4K_SUBS];
    double error;
} encoding;

static ladder ladder_of(const encoding *code, int scale, int minimum) {
    return (ladder){vg_from_half(code->d) * (float)scale, vg_from_half(code->dmin) * (float)minimum};
}

static int nearest_factor(float value, float unit) {
    return unit > 0 && value > 0 ? (int)(fminf(value / unit, TOP_FACTOR) + 0.5F) : 0;
}

// A scale one higher moves the ladder's middle by 7.5 d, so its minimums are tried around a shifted centre.
static void choose_factors(const sub_block *subs, const ladder *wanted, encoding *code) {
    ladder unit = ladder_of(code, 1, 1);
    code->error = 0;
    for (int s = 0; s < VG_Q4K_SUBS; s++) {
        double least = INFINITY;
        for (int trial = 0; trial < 9; trial++) {
            int scale =
                (int)vg_clamp_int(nearest_factor(wanted[s].step, unit.step) + trial / 3 - 1, 0, TOP_FACTOR);
            float drop = wanted[s].drop + TOP_NIBBLE / 2.0F * (unit.step * (float)scale - wanted[s].step);
            int minimum = (int)vg_clamp_int(nearest_factor(drop, unit.drop) + trial % 3 - 1, 0, TOP_FACTOR);
            double error = measure(&subs[s], (ladder){unit.step * (float)scale, unit.drop * (float)minimum}).rr;
            if (error < least) least = error, code->scales[s] = scale, code->minimums[s] = minimum;
        }
        code->error += least;
    }
}

static uint16_t nearest_half(double value) {
    uint16_t below = vg_half_below((float)value);
    return (uint16_t)(below + (vg_from_half(below + 1) - value < value - vg_from_half(below)));
}

// Rounded up, so that a tiny block keeps a unit and the largest ladder stays within reach.
static uint16_t unit_for(float largest) {
    uint16_t below = vg_half_below(largest / TOP_FACTOR);
    float unit = vg_from_half(below);
    return (uint16_t)(below + (unit * TOP_FACTOR < largest && unit < VG_LARGEST_HALF && largest > NO_STEP));
}

static encoding refit_units(const sub_block *subs, encoding code) {
    double ss = 0, sm = 0, mm = 0, rs = 0, rm = 0;
    for (int s = 0; s < VG_Q4K_SUBS; s++) {
        double scale = code.scales[s], minimum = code.minimums[s];
        misfit m = measure(&subs[s], ladder_of(&code, code.scales[s], code.minimums[s]));
        ss += scale * scale * m.qq, sm += scale * minimum * m.q, mm += minimum * minimum * subs[s].count;
        rs += scale * m.rq, rm += minimum * m.r;
    }
    double determinant = ss * mm - sm * sm;
    bool both = determinant > 1e-9 * ss * mm;
    double wider = both ? (rs * mm - rm * sm) / determinant : ss > 0 ? rs / ss : 0;
    double lower = mm > 0 ? (wider * sm - rm) / mm : 0;
    code.d = nearest_half(vg_from_half(code.d) + wider);
    code.dmin = nearest_half(vg_from_half(code.dmin) + lower);
    code.error = 0;
    for (int s = 0; s < VG_Q4K_SUBS; s++)
        code.error += measure(&subs[s], ladder_of(&code, code.scales[s], code.minimums[s])).rr;
    return code;
}

static encoding encode(const sub_block *subs) {
    ladder wanted[VG_Q4K_SUBS] = {0}, largest = {0};
    for (int s = 0; s < VG_Q4K_SUBS && subs[s].count; s++) {
        wanted[s] = free_ladder(&subs[s]);
        largest = (ladder){fmaxf(largest.step, wanted[s].step), fmaxf(largest.drop, wanted[s].drop)};
    }
    encoding code = {.d = unit_for(largest.step), .dmin = unit_for(largest.drop)};
    choose_factors(subs, wanted, &code);
    encoding refitted = refit_units(subs, code);
    return refitted.error < code.error ? refitted : code;
}

static void store(const sub_block *subs, const encoding *code, vg_q4k_block block) {
    uint32_t words[VG_Q4K_WORDS] = {code->d | (uint32_t)code->dmin << 16};
    for (int s = 0; s < VG_Q4K_SUBS; s++) {
        uint32_t scale = (uint32_t)code->scales[s], minimum = (uint32_t)code->minimums[s];
        int byte = s % 4 * 8;
        words[1] |= (s < 4 ? scale : scale >> 4 << 6) << byte;
        words[2] |= (s < 4 ? minimum : minimum >> 4 << 6) << byte;
        if (s >= 4) words[3] |= ((scale & 15) | (minimum & 15) << 4) << byte;
        ladder levels = ladder_of(code, code->scales[s], code->minimums[s]);
        for (int i = 0; i < QUADS; i++) {
            quad nibbles = nearest_levels(subs[s].values[i], levels);
            for (int lane = 0; lane < QUAD; lane++)
                words[VG_Q4K_FIRST_NIBBLES + s / 2 * QUADS + i] |= (uint32_t)nibbles[lane]
                                                                   << (8 * lane + s % 2 * 4);
        }
    }
    for (int word = 0; word < VG_Q4K_WORDS; word++) block.words[word * block.step] = words[word];
}

typedef struct quantize_job {
    vg_q4k_matrix matrix;
    const float *values;
} quantize_job;

// One block of each row of a group, since those share cache lines.
static void quantize_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const quantize_job *job = argument;
    const vg_q4k_matrix *matrix = &job->matrix;
    int64_t block = task % matrix->blocks, first = task / matrix->blocks * VG_Q4K_GROUP;
    for (int64_t row = first; row < vg_min(first + VG_Q4K_GROUP, matrix->rows); row++) {
        const float *values = job->values + row * matrix->columns + block * VG_Q4K_BLOCK_VALUES;
        sub_block subs[VG_Q4K_SUBS] = {0};
        for (int i = 0, length = (int)vg_q4k_block_length(matrix, block); i < length; i++) {
            sub_block *sub = &subs[i / VG_Q4K_SUB_VALUES];
            sub->values[i / QUAD % QUADS][i % QUAD] = values[i];
            sub->present[i / QUAD % QUADS][i % QUAD] = 1;
            sub->count++;
        }
        encoding code = encode(subs);
        store(subs, &code, vg_q4k_block_at(matrix, row, block));
    }
}

static bool check_values(vg_context *ctx, const char *caller, const vg_array *planar) {
    const float *values = vg_array_data(planar);
    for (int64_t i = 0, count = vg_array_numel(planar); i < count; i++)
        if (!(values[i] >= LOWEST && values[i] <= HIGHEST))
            return vg_fail(ctx, VG_ERROR_ARGUMENT,
                           "%s: element %" PRId64 " of %s is %.9g, but q4_k holds only %.0f to %.0f", caller, i,
                           vg_show_shape(&planar->shape).text, values[i], LOWEST, HIGHEST);
    return true;
}

vg_array vg_q4k_quantize_array(vg_context *ctx, const char *caller, const vg_array *weight) {
    if (!vg_is_floating(weight->dtype))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: weight must be f32 or f64, but is %s", caller,
                vg_dtype_name(weight->dtype));
    vg_array result = vg_q4k_allocate(ctx, caller, weight->shape);
    vg_array planar = result.buffer ? vg_array_on_host(ctx, caller, weight, VG_F32) : (vg_array){0};
    if (planar.buffer && check_values(ctx, caller, &planar)) {
        quantize_job job = {vg_q4k_matrix_of(&result), vg_array_data(&planar)};
        vg_parallel(ctx, vg_ceil_div(job.matrix.rows, VG_Q4K_GROUP) * job.matrix.blocks, quantize_task, &job);
    }
    vg_array_drop(ctx, &planar);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &result);
    return result;
}

vg_tensor vg_q4k_quantize(vg_tensor weight) {
    vg_context *ctx = weight.context;
    const vg_slot *slot = vg_use(ctx, weight, "q4k_quantize", "weight");
    return slot ? vg_tensor_adopt(ctx, vg_q4k_quantize_array(ctx, "q4k_quantize", &slot->array), NULL)
                : vg_failed_tensor(ctx);
}

#include "kernels/cuda/self_test/script.h"

#include <math.h>
#include <string.h>

#include "kernels/cuda/packed/storage.h"
#include "kernels/fusion/fusion.h"
#include "kernels/precision.h"

static const char *const caller = "self-test";

enum { BF16_DIGITS = 8 };

vg_array vg_script_keep(vg_script_run *s, vg_array array) {
    if (!array.buffer) return array;
    if (s->array_count < VG_MOST_SCRIPT_ARRAYS) return s->arrays[s->array_count++] = array;
    vg_fail(s->ctx, VG_ERROR_ARGUMENT, "self-test: a script has more than %d arrays", VG_MOST_SCRIPT_ARRAYS);
    vg_array_drop(s->ctx, &array);
    return array;
}

// ---- Operands ----

vg_shape vg_script_shape(const vg_script_run *s) {
    return s->is_large ? VG_SHAPE(2, 42, 6, 14, 18) : VG_SHAPE(2, 10, 5, 9, 13);
}

static float *allocate(vg_script_run *s, vg_shape shape, vg_array *array) {
    *array = vg_array_spec(VG_F32, shape);
    if (vg_ok(s->ctx) && vg_array_allocate(s->ctx, caller, array)) *array = vg_script_keep(s, *array);
    return vg_array_data(array);
}

static vg_array multiples_of(vg_script_run *s, float unit, vg_shape shape, int low, int high) {
    vg_array drawn;
    float *values = allocate(s, shape, &drawn);
    for (int64_t i = 0, count = values ? vg_array_numel(&drawn) : 0; i < count; i++)
        values[i] = unit * (float)vg_rng_int(&s->rng, low, high + 1);
    return drawn;
}

vg_array vg_script_integers(vg_script_run *s, vg_dtype dtype, vg_shape shape, int low, int high) {
    vg_array drawn = multiples_of(s, 1, shape, low, high);
    return vg_ok(s->ctx) ? vg_script_keep(s, vg_array_as(s->ctx, caller, &drawn, dtype, VG_PLANAR)) : drawn;
}

vg_array vg_script_values(vg_script_run *s, vg_shape shape) {
    return multiples_of(s, 1.0F / 64, shape, -64, 128);
}

// Only a convolution makes packed values of planar ones, and that would be another kernel to compile. So the
// bytes of a packed input are copied into a packed output.
vg_array vg_script_packed(vg_script_run *s, vg_array x) {
    vg_context *ctx = s->ctx;
    vg_array packed = vg_array_like(&x);
    if (!s->on_gpu || !vg_ok(ctx) || !vg_array_begin(ctx, caller, &packed)) return x;
    vg_packed_input input = vg_begin_packed_input(ctx, caller, &x, 0);
    void *to = vg_packed_output(ctx, caller, &packed, NULL).parts[0].values;
    if (vg_ok(ctx)) ctx->device->copy(ctx, to, input.operand.parts[0].values, input.copies[0].buffer->bytes);
    vg_end_packed_input(ctx, &input);
    return vg_script_keep(s, packed);
}

// As norm_factors leaves them for a vg_packed_part. No kernel reads the plain ones beside those.
static vg_array uploaded_factors(vg_script_run *s, const vg_array *drawn) {
    int64_t samples = drawn->shape.dims[0], channels = drawn->shape.dims[2], padded = vg_round_up(channels, 8);
    vg_array pairs, factors = vg_array_like(drawn);
    float *pair = allocate(s, VG_SHAPE(samples, padded, 2), &pairs), *to;
    for (int64_t i = 0; pair && i < samples * padded; i++, pair += 2) {
        pair[0] = pair[1] = 0;
        if (i % padded >= channels) continue;
        const float *mean = (const float *)vg_array_data(drawn) + i / padded * 3 * channels + i % padded;
        pair[0] = mean[channels], pair[1] = mean[2 * channels] - *mean * mean[channels];
    }
    if (pair && vg_array_begin(s->ctx, caller, &factors) && vg_factors_output(s->ctx, caller, &factors, &to))
        s->ctx->device->upload(s->ctx, to, vg_array_data(&pairs),
                               vg_array_numel(&pairs) * (int64_t)sizeof(float));
    return vg_script_keep(s, factors);
}

// The factors are drawn, so that this needs none of the norms' kernels.
vg_array vg_script_normalized(vg_script_run *s, vg_array x) {
    const float leak = 0.5F;
    int64_t channels = x.shape.dims[1], positions = vg_array_positions(&x);
    vg_array factors = multiples_of(s, 1, VG_SHAPE(x.shape.dims[0], 3, channels), -2, 2), y;
    if (!vg_ok(s->ctx)) return x;
    float *all = vg_array_data(&factors);
    for (int64_t i = 0; i < vg_array_numel(&factors); i++)
        all[i] += (float)(all[i] == 0); // or x would not count
    if (s->on_gpu) {
        vg_formula formula = vg_new_formula(VG_FORMULA_NORMALIZED, &x);
        formula.operands[VG_FORMULA_X] = x;
        formula.operands[VG_FORMULA_FACTORS] = uploaded_factors(s, &factors);
        formula.activation = (vg_map){VG_MAP_LEAKY_RELU, .constant = leak};
        return !vg_ok(s->ctx) ? x : vg_script_keep(s, vg_array_defer(s->ctx, caller, &formula));
    }
    x = vg_script_keep(s, vg_array_on_host(s->ctx, caller, &x, VG_F32));
    float *to = allocate(s, x.shape, &y);
    const float *from = vg_array_data(&x);
    for (int64_t row = 0; to && row < x.shape.dims[0] * channels; row++) {
        const float *mean = all + row + row / channels * 2 * channels;
        for (int64_t i = row * positions; i < (row + 1) * positions; i++) {
            float z = (from[i] - *mean) * mean[channels] + mean[2 * channels];
            to[i] = z < 0 ? leak * z : z;
        }
    }
    return y;
}

vg_array vg_script_stored(vg_script_run *s, vg_array x) {
    if (s->on_gpu || s->ctx->precision != VG_PRECISION_MIXED || !vg_ok(s->ctx)) return x;
    vg_array rounded;
    float *values = allocate(s, x.shape, &rounded);
    if (values) vg_array_copy(s->ctx, &rounded, &x);
    for (int64_t i = 0, count = values && vg_ok(s->ctx) ? vg_array_numel(&x) : 0; i < count; i++) {
        int exponent;
        float mantissa = frexpf(values[i], &exponent);
        values[i] = ldexpf(rintf(mantissa * (1 << BF16_DIGITS)), exponent - BF16_DIGITS);
    }
    return rounded;
}

// ---- Calls and results ----

vg_call vg_script_call(vg_script_run *s, const char *row, vg_call call) {
    const char *ran = vg_run(s->ctx, caller, &call);
    for (int i = 0; ran && i < VG_MAX_OUTPUTS; i++) call.out[i] = vg_script_keep(s, call.out[i]);
    if (ran && row && s->on_gpu && strcmp(ran, row) != 0)
        vg_fail(s->ctx, VG_ERROR_UNSUPPORTED, "self-test: %s ran instead of %s", ran, row);
    return call;
}

// Results go to the host at once, where a later call cannot write over them.
void vg_script_expect(vg_script_run *s, vg_array array, vg_agreement agreement) {
    vg_context *ctx = s->ctx;
    if (!array.buffer || s->result_count == VG_MOST_SCRIPT_RESULTS)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "self-test: result %d of a script is absent, or one too many",
                s->result_count);
    if (!vg_store_pending(ctx)) return;
    vg_array stored = vg_array_evaluate(ctx, caller, &array);
    if (stored.buffer) vg_script_keep(s, vg_array_on_host(ctx, caller, &stored, VG_F64));
    vg_array_drop(ctx, &stored);
    if (!vg_ok(ctx)) return;
    s->results[s->result_count].values = &s->arrays[s->array_count - 1];
    s->results[s->result_count++].agreement = agreement;
}

// ---- Running a script ----

uint64_t vg_add_to_variant(uint64_t variant, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)bytes + i, sizeof word);
        variant = (variant ^ variant >> 32 ^ word) * 0x9E3779B97F4A7C15 + 1;
    }
    return variant;
}

const vg_script *vg_script_of(const char *row) {
    for (const vg_script *script = vg_scripts; script->name; script++)
        for (int i = 0; i < VG_COUNT_OF(script->rows) && script->rows[i]; i++)
            if (strcmp(script->rows[i], row) == 0) return script;
    return NULL;
}

// Such a family has only its source, where a line like "KERNEL(256) pack(vg_arguments p) {" begins a kernel.
bool vg_next_compiled_kernel(vg_kernel_cursor *cursor) {
    const vg_family_text *text = &vg_family_texts[cursor->family];
    if (text->f32_ptx) return false;
    for (const char *line = cursor->line ? cursor->line : text->source; (line = strchr(line, '\n'));) {
        char macro[80];
        if (sscanf(++line, "%79[A-Z_]", macro) != 1 || !strstr(macro, "KERNEL")) continue;
        cursor->line = line;
        line += strlen(macro);
        return sscanf(*line == '(' ? strstr(line, ") ") + 1 : line, " %79[^(]", cursor->name) == 1;
    }
    return false;
}

static void compare(vg_context *ctx, const vg_script_run *actual, const vg_script_run *expected,
                    vg_trial *trial) {
    for (int i = 0; i < expected->result_count && vg_ok(ctx); i++) {
        double error = vg_relative_error(ctx, actual->results[i].values, expected->results[i].values);
        trial->error =
            fmax(trial->error, error > 0 && expected->results[i].agreement == VG_EXACT ? INFINITY : error);
    }
}

// A wrong kernel may have left anything in the ticket, which other kernels share; see vg_voxel_sums.
static void clear_ticket(vg_context *ctx) {
    void *ticket = (void *)(uintptr_t)vg_gpu_of(ctx)->packed.ticket; // NOLINT(performance-no-int-to-ptr)
    if (ticket && vg_ok(ctx)) ctx->device->upload(ctx, ticket, &(unsigned){0}, sizeof(unsigned));
}

void vg_try_script(vg_context *ctx, const vg_script *script, const vg_call *model, bool is_large,
                   vg_trial *trial) {
    vg_script_run *runs = vg_ok(ctx) ? vg_take_record(ctx, 2 * sizeof *runs, caller) : NULL;
    if (!runs) return;
    vg_circumstances users = vg_begin_trial(ctx, ctx->precision, false);
    trial->limit = vg_precision_tolerance(ctx->precision);
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        runs[on_gpu] = (vg_script_run){ctx, model, on_gpu, .is_large = is_large};
        if (on_gpu) ctx->backend = &vg_cuda_backend, ctx->fusion_rules = vg_fusion_rules;
        if (vg_ok(ctx)) script->run(&runs[on_gpu]);
    }
    compare(ctx, &runs[1], &runs[0], trial);
    trial->problems++;
    vg_set_pending(ctx, NULL);
    for (vg_script_run *s = runs; s < runs + 2; s++)
        while (s->array_count > 0) vg_array_drop(ctx, &s->arrays[--s->array_count]);
    vg_give_record(ctx, runs, 2 * sizeof *runs);
    // An NVRTC that does not know the GPU gives the second.
    if (vg_error(ctx) == VG_ERROR_DEVICE || vg_error(ctx) == VG_ERROR_UNSUPPORTED) vg_take_refusal(ctx, trial);
    clear_ticket(ctx);
    vg_end_trial(ctx, users);
}

#include "segment/architecture_json.h"

#include <string.h>

#include "core/options.h"
#include "nn/models/staged_unet.h"
#include "segment/interning.h"

static const vg_field architecture_fields[] = {
    {"residual", offsetof(vg_unet_architecture, residual), VG_FIELD_BOOL, 1},
    {"no_bias", offsetof(vg_unet_architecture, no_bias), VG_FIELD_BOOL, 1},
    {"eps", offsetof(vg_unet_architecture, eps), VG_FIELD_REAL, 1},
    {"negative_slope", offsetof(vg_unet_architecture, negative_slope), VG_FIELD_REAL, 1},
    {0}};

static const vg_field stage_fields[] = {
    {"width", offsetof(vg_unet_stage, width), VG_FIELD_INTEGER, 1},
    {"kernel_size", offsetof(vg_unet_stage, kernel_size), VG_FIELD_INTEGER, 3},
    {"stride", offsetof(vg_unet_stage, stride), VG_FIELD_INTEGER, 3},
    {"encoder_depth", offsetof(vg_unet_stage, encoder_depth), VG_FIELD_INTEGER, 1},
    {"decoder_depth", offsetof(vg_unet_stage, decoder_depth), VG_FIELD_INTEGER, 1},
    {0}};

json_t *vg_architecture_to_json(const vg_unet_architecture *architecture) {
    vg_unet_architecture literal = *architecture;
    literal.eps = vg_real_option(architecture->eps, VG_UNET_EPS);
    literal.negative_slope = vg_real_option(architecture->negative_slope, VG_UNET_NEGATIVE_SLOPE);
    json_t *stages = json_array();
    for (int64_t i = 0; i < architecture->stage_count; i++) {
        const vg_unet_stage stage = vg_stage_at(architecture, i);
        stages = vg_json_then(stages, vg_fields_to_json(stage_fields, &stage));
    }
    return vg_json_with(vg_fields_to_json(architecture_fields, &literal), "stages", stages);
}

static int64_t exactly(int64_t value) {
    return value == 0 ? VG_ZERO : value;
}

const vg_unet_architecture *vg_intern_architecture(vg_context *ctx, const vg_unet_architecture *literal) {
    vg_unet_stage stages[VG_MAX_UNET_STAGES];
    for (int64_t i = 0; i < literal->stage_count; i++) {
        vg_unet_stage *stage = &stages[i];
        *stage = literal->stages[i];
        for (int axis = 0; axis < 3; axis++) {
            stage->kernel_size[axis] = exactly(stage->kernel_size[axis]);
            stage->stride[axis] = exactly(stage->stride[axis]);
        }
        stage->encoder_depth = exactly(stage->encoder_depth);
        stage->decoder_depth = i == literal->stage_count - 1 ? 0 : exactly(stage->decoder_depth);
    }
    // Field by field, because the padding is compared too.
    vg_unet_architecture copy;
    memset(&copy, 0, sizeof copy);
    copy.stages = vg_intern(ctx, stages, (size_t)literal->stage_count * sizeof *stages);
    copy.stage_count = literal->stage_count;
    copy.residual = literal->residual;
    copy.no_bias = literal->no_bias;
    copy.eps = VG_EXACTLY(literal->eps);
    copy.negative_slope = VG_EXACTLY(literal->negative_slope);
    return vg_intern(ctx, &copy, sizeof copy);
}

const vg_unet_architecture *vg_architecture_from_json(const vg_file *file, const json_t *stored) {
    const json_t *table = json_object_get(stored, "stages");
    vg_unet_stage stages[VG_MAX_UNET_STAGES] = {0};
    vg_unet_architecture literal = {stages, .stage_count = (int64_t)json_array_size(table)};
    if (literal.stage_count < 2 || literal.stage_count > VG_MAX_UNET_STAGES) {
        vg_file_fail(file, VG_ERROR_FORMAT, "\"architecture\" in its metadata must have 2 to %d \"stages\"",
                     VG_MAX_UNET_STAGES);
        return NULL;
    }
    vg_fields_from_json(file, architecture_fields, stored, &literal);
    for (int64_t i = 0; i < literal.stage_count; i++)
        vg_fields_from_json(file, stage_fields, json_array_get(table, (size_t)i), &stages[i]);
    return vg_intern_architecture(file->ctx, &literal);
}

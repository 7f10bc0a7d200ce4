// Adding, merging and removing low-rank adapters. nn/layers/dense.c runs them.
#include <float.h>
#include <math.h>

#include "core/options.h"
#include "nn/finetune/patterns.h"
#include "nn/layers/dense.h"
#include "voxgrad/autograd.h"
#include "voxgrad/finetune.h"

enum { LARGEST_RANK = 1 << 16 };

void vg_attach_adapter(vg_module *owner, int64_t rank, double alpha) {
    vg_context *ctx = owner->ctx;
    vg_dense_layer *layer = vg_module_state(owner);
    vg_dtype dtype = vg_model_dtype(owner);
    vg_shape a = vg_shape_of(layer->weight), b = vg_shape_from(a.rank, (int64_t[]){a.dims[0], rank, 1, 1, 1});
    a.dims[0] = layer->conv.groups * rank;
    double bound = 1 / sqrt((double)vg_shape_span(&a, 1, a.rank));
    vg_scope scope = vg_scope_begin(ctx);
    layer->adapter.a = vg_module_add_parameter(owner, "lora_A", vg_rand(ctx, dtype, a, -bound, bound));
    layer->adapter.b = vg_module_add_parameter(owner, "lora_B", vg_zeros(ctx, dtype, b));
    layer->adapter.alpha = vg_module_add_buffer(owner, "lora_alpha", vg_full(ctx, dtype, VG_SCALAR, alpha));
    vg_scope_end(scope);
}

static void detach_adapter(vg_module *owner) {
    vg_adapter *adapter = &((vg_dense_layer *)vg_module_state(owner))->adapter;
    vg_module_remove_tensor(owner, adapter->a);
    vg_module_remove_tensor(owner, adapter->b);
    vg_module_remove_tensor(owner, adapter->alpha);
    *adapter = (vg_adapter){VG_NONE, VG_NONE, VG_NONE};
}

vg_layer_list vg_layer_list_for(const vg_module *module, const char *caller) {
    int64_t bytes = (module->flat.count + 1) * (int64_t)sizeof(vg_module *);
    return (vg_layer_list){vg_take_record(module->ctx, bytes, caller), .bytes = bytes};
}

bool vg_finish_adapting(vg_context *ctx, vg_layer_list *list) {
    bool keep = vg_ok(ctx);
    for (int64_t i = 0; i < list->count; i++) {
        if (keep)
            vg_freeze_layer(vg_module_state(list->owners[i]));
        else
            detach_adapter(list->owners[i]);
    }
    vg_give_record(ctx, list->owners, list->bytes);
    return keep;
}

bool vg_lora_add(vg_module *module, const char *pattern, const vg_lora_options *options) {
    const char *caller = "lora_add";
    vg_lora_options given = options ? *options : (vg_lora_options){0};
    int64_t rank = vg_int_option(given.rank, 8);
    double alpha = vg_real_option(given.alpha, (double)rank);
    if (!vg_check_pattern(module, caller, pattern, VG_DENSE_WEIGHT)) return false;
    vg_context *ctx = module->ctx;
    if (!VG_CHECK_RESERVED(ctx, caller, &given) || !vg_check_int(ctx, caller, "rank", rank, 1, LARGEST_RANK) ||
        !vg_check_real(ctx, caller, "alpha", alpha > FLT_MAX ? INFINITY : alpha, VG_POSITIVE))
        return false;
    for (int64_t i = 0; i < module->flat.count; i++) {
        const vg_dense_layer *layer = vg_selected_layer(module, i, pattern);
        if (layer && !vg_is_none(layer->adapter.a))
            return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: \"%s\" has an adapter already; see vg_lora_merge",
                           caller, module->flat.paths[i]);
    }
    vg_layer_list chosen = vg_layer_list_for(module, caller);
    for (int64_t i = 0; chosen.owners && i < module->flat.count; i++)
        if (vg_selected_layer(module, i, pattern)) chosen.owners[chosen.count++] = module->flat.owners[i];
    for (int64_t i = 0; i < chosen.count; i++) vg_attach_adapter(chosen.owners[i], rank, alpha);
    return vg_finish_adapting(ctx, &chosen);
}

vg_dense_layer *vg_adapted_layer(const vg_module *module, int64_t index) {
    vg_dense_layer *layer = vg_layer_of_weight(module, index);
    return layer && !vg_is_none(layer->adapter.a) ? layer : NULL;
}

// B A, group by group, is a 1x1x1 convolution whose input channels are the rows of A.
static vg_tensor make_merged(vg_module *module, int64_t index, void *unused) {
    (void)unused;
    const vg_dense_layer *layer = vg_adapted_layer(module, index);
    if (!layer) return VG_NONE;
    vg_scope scope = vg_scope_begin(module->ctx);
    vg_shape shape = vg_shape_of(layer->weight);
    vg_tensor a = vg_reshape(layer->adapter.a, VG_SHAPE(1, vg_shape_of(layer->adapter.a).dims[0], 1, 1, -1));
    vg_tensor b = vg_reshape(vg_scaled_b(&layer->adapter), VG_SHAPE(shape.dims[0], -1, 1, 1, 1));
    vg_tensor change =
        vg_reshape(vg_conv3d(a, b, VG_NONE, &(vg_conv_options){.groups = layer->conv.groups}), shape);
    return vg_scope_return(scope, vg_add(vg_cast(layer->weight, vg_dtype_of(a)), change));
}

static bool end_adapters(vg_module *module, const char *caller, bool merge) {
    if (!vg_module_flatten(module)) return false;
    vg_layer_list ending = vg_layer_list_for(module, caller);
    for (int64_t i = 0; ending.owners && i < module->flat.count; i++)
        if (vg_adapted_layer(module, i)) ending.owners[ending.count++] = module->flat.owners[i];
    if (ending.count == 0) vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: the module has no adapter", caller);
    if (!merge || vg_module_replace(module, caller, make_merged, NULL))
        for (int64_t i = 0; i < ending.count; i++) detach_adapter(ending.owners[i]);
    vg_give_record(module->ctx, ending.owners, ending.bytes);
    return vg_ok(module->ctx);
}

bool vg_lora_merge(vg_module *module) {
    return end_adapters(module, "lora_merge", true);
}

bool vg_lora_remove(vg_module *module) {
    return end_adapters(module, "lora_remove", false);
}

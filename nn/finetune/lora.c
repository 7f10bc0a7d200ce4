// Adding, merging and removing low-rank adapters. ops/adapter.c runs them.
#include "nn/finetune/lora.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/host_values.h"
#include "core/options.h"
#include "ops/adapter.h"
#include "voxgrad/finetune.h"

enum { LARGEST_RANK = 1 << 16 };

const char *vg_adapter_path(vg_context *ctx, const char *weight, vg_adapter_part part) {
    static const char *const names[] = {
        [VG_LORA_A] = "lora_A", [VG_LORA_B] = "lora_B", [VG_LORA_ALPHA] = "lora_alpha"};
    const char *name = vg_last_name(weight);
    bool is_usual = strcmp(name, "weight") == 0;
    size_t bytes = strlen(weight) + sizeof "lora_alpha_";
    char *path = vg_scratch(ctx, "lora", (int64_t)bytes, 1);
    if (!path) return "";
    snprintf(path, bytes, "%.*s%s%s%s", (int)(name - weight), weight, names[part], is_usual ? "" : "_",
             is_usual ? "" : name);
    return path;
}

static vg_tensor add_part(vg_module *owner, const char *weight, vg_adapter_part part, vg_tensor initial) {
    return vg_add_tensor(owner, "lora_add", vg_adapter_path(owner->ctx, weight, part), initial,
                         (vg_module_part){.role = VG_ROLE_ADAPTER, .is_buffer = part == VG_LORA_ALPHA});
}

void vg_attach_adapter(const vg_parameter_list *list, int64_t index, int64_t rank, double alpha) {
    const vg_module_part weight = *vg_part_at(list, index); // adding parts moves the original
    vg_module *owner = weight.held->adapter_owner = list->owners[index];
    vg_context *ctx = owner->ctx;
    vg_adapter *adapter = &weight.held->adapter;
    // A built-in layer is sure to apply its own adapter, and programs may read such a weight as they like.
    *adapter = (vg_adapter){.groups = vg_max(1, weight.groups),
                            .name = weight.name,
                            .is_mandatory = weight.role != VG_ROLE_LAYER_WEIGHT || weight.held->name_count > 1};
    vg_dtype dtype = vg_model_dtype(owner);
    vg_shape a = vg_shape_of(weight.tensor), b = vg_shape_from(a.rank, (int64_t[]){a.dims[0], rank, 1, 1, 1});
    a.dims[0] = adapter->groups * rank;
    double bound = 1 / sqrt((double)vg_shape_span(&a, 1, a.rank));
    vg_scope scope = vg_scope_begin(ctx);
    adapter->a = add_part(owner, weight.name, VG_LORA_A, vg_rand(ctx, dtype, a, -bound, bound));
    adapter->b = add_part(owner, weight.name, VG_LORA_B, vg_zeros(ctx, dtype, b));
    adapter->alpha = add_part(owner, weight.name, VG_LORA_ALPHA, vg_full(ctx, dtype, VG_SCALAR, alpha));
    vg_scope_end(scope);
    vg_slot_at(weight.tensor)->adapter = adapter;
}

static void destroy_adapter(const vg_module_part *weight) {
    vg_held_tensor *held = weight->held;
    const vg_tensor tensors[] = {held->adapter.a, held->adapter.b, held->adapter.alpha};
    for (int i = 0; i < VG_COUNT_OF(tensors); i++) {
        if (!vg_is_valid(tensors[i])) continue;
        vg_tensor_destroy(tensors[i]);
        held->adapter_owner->has_dead_parts = true;
    }
    held->adapter_owner = NULL;
    vg_slot_at(weight->tensor)->adapter = NULL;
}

static void drop_dead_parts_beneath(vg_module *module) {
    vg_drop_dead_parts(module);
    for (int64_t i = 0; i < module->child_count; i++) drop_dead_parts_beneath(vg_child_part(module, i)->child);
}

// Removing parts moves those after them, so all adapters are destroyed first, and their parts then go together.
// The adapter of a tied weight may lie beside another of its names, anywhere in the model.
static void detach_adapters(const vg_parameter_list *list, const bool *which) {
    vg_module *root = NULL;
    for (int64_t i = 0; i < list->count; i++) {
        if (!which[i]) continue;
        destroy_adapter(vg_part_at(list, i));
        root = list->owners[i];
    }
    while (root && root->parent) root = root->parent;
    if (root) drop_dead_parts_beneath(root);
}

bool vg_finish_adapting(const vg_parameter_list *list, vg_marks *added) {
    if (!added->at) return false;
    bool keep = vg_ok(added->ctx);
    for (int64_t i = 0; keep && i < list->name_count; i++)
        if (added->at[list->firsts[i]]) vg_freeze_weight(vg_part_at(list, i));
    if (!keep) detach_adapters(list, added->at);
    vg_marks_free(added);
    return keep;
}

static bool check_addition(const vg_module *module, const bool *selected, int64_t rank, double alpha) {
    const char *caller = "lora_add";
    vg_context *ctx = module->ctx;
    vg_check_int(ctx, caller, "rank", rank, 1, LARGEST_RANK);
    vg_check_real(ctx, caller, "alpha", alpha > FLT_MAX ? INFINITY : alpha, VG_POSITIVE);
    for (int64_t i = 0; i < module->flat.count; i++)
        if (selected[i] && vg_adapter_of(module->flat.tensors[i]))
            return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: \"%s\" has an adapter already; see vg_lora_merge",
                           caller, module->flat.paths[i]);
    return vg_ok(ctx);
}

bool vg_lora_add(vg_module *module, const char *pattern, const vg_lora_options *options) {
    vg_lora_options given = options ? *options : (vg_lora_options){0};
    int64_t rank = vg_int_option(given.rank, 8);
    double alpha = vg_real_option(given.alpha, (double)rank);
    vg_marks selected = vg_select(module, "lora_add", pattern, VG_ANY_WEIGHT);
    if (!selected.at || !VG_CHECK_RESERVED(module->ctx, "lora_add", &given) ||
        !check_addition(module, selected.at, rank, alpha)) {
        vg_marks_free(&selected);
        return false;
    }
    const vg_parameter_list before = module->flat;
    for (int64_t i = 0; i < before.count; i++)
        if (selected.at[i]) vg_attach_adapter(&before, i, rank, alpha);
    return vg_finish_adapting(&before, &selected);
}

static vg_tensor make_merged(vg_module *module, int64_t index, void *unused) {
    (void)unused;
    vg_tensor weight = module->flat.tensors[index];
    return vg_adapter_of(weight) ? vg_effective_weight(weight) : VG_NONE;
}

static bool end_adapters(vg_module *module, const char *caller, bool merge) {
    if (!vg_module_flatten(module)) return false;
    const vg_parameter_list before = module->flat;
    vg_marks ending = vg_marks_for(module, caller);
    if (!ending.at) return false;
    bool has_any = false;
    for (int64_t i = 0; i < before.count; i++)
        has_any |= ending.at[i] = vg_adapter_of(before.tensors[i]) != NULL;
    if (!has_any) vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: the module has no adapter", caller);
    if (!merge || vg_module_replace(module, caller, make_merged, NULL)) detach_adapters(&before, ending.at);
    vg_marks_free(&ending);
    return vg_ok(module->ctx);
}

bool vg_lora_merge(vg_module *module) {
    return end_adapters(module, "lora_merge", true);
}

bool vg_lora_remove(vg_module *module) {
    return end_adapters(module, "lora_remove", false);
}

// Loading a module's tensors by name. All values are read and compared with the module before any is replaced.
#include <stdlib.h>
#include <string.h>

#include "core/host_values.h"
#include "core/options.h"
#include "nn/files/mismatches.h"
#include "nn/files/stored_names.h"
#include "nn/finetune/lora.h"
#include "nn/finetune/quantize.h"
#include "ops/adapter.h"
#include "voxgrad/finetune.h"

typedef struct source {
    vg_file file;
    vg_load_options options;
    bool is_partial; // it holds only what a base lacks
    vg_scope scope;
    vg_weight_file stored;
    vg_stored_names names;
    vg_load_report *former_report; // lasts until the load ends, since the options may point to its names
} source;

static source open_source(vg_module *module, const char *path, const vg_load_options *options,
                          bool is_partial) {
    vg_context *ctx = module->ctx;
    source from = {{ctx, is_partial ? "lora_load" : "module_load", path},
                   options ? *options : (vg_load_options){0},
                   is_partial,
                   .scope = vg_scope_begin(ctx),
                   .former_report = module->load_report};
    module->load_report = NULL;
    VG_CHECK_RESERVED(ctx, from.file.caller, &from.options);
    from.stored = vg_weight_file_open(ctx, path);
    from.names = vg_map_stored_names(&from.file, from.stored, module, &from.options);
    if (vg_ok(ctx))
        vg_check_skip(module, from.file.caller, from.options.skip, from.names.paths.items,
                      from.names.paths.count);
    return from;
}

static void close_source(source *from) {
    vg_names_free(from->file.ctx, &from->names.paths);
    vg_weight_file_close(from->stored);
    vg_scope_end(from->scope);
    free(from->former_report);
}

static bool is_skipped(const source *from, const char *path) {
    return vg_pattern_selects(from->options.skip, path);
}

// What the file calls the tensor for `path`; NULL if it has none, or that is skipped.
static const char *stored_name(const source *from, const char *path) {
    int64_t index = vg_names_find(&from->names.paths, "", path);
    return index < 0 || is_skipped(from, path) ? NULL : from->names.in_file[index];
}

// ---- Comparing and reading ----

// The arrays last until the source is closed. Those but `mismatches` have an item for each of the module's
// tensors.
typedef struct comparison {
    vg_tensor *values; // VG_NONE for those that stay
    int64_t *found_at; // the item of the module's list under whose path the file has the tensor, or -1
    bool *is_expected; // not all of its names are skipped
    vg_mismatch *mismatches;
    int64_t count, matched;
    bool breaks_adapter; // which not even a lenient load may leave half read
} comparison;

static void find_extras(const vg_module *module, const source *from, comparison *result) {
    for (int64_t i = 0; i < from->names.paths.count; i++) {
        const char *path = from->names.paths.items[i];
        const vg_module_part *part = vg_module_find(module, path);
        if ((!part || part->child) && !is_skipped(from, path))
            result->mismatches[result->count++] =
                (vg_mismatch){VG_MISMATCH_EXTRA, .name = path, .stored_name = from->names.in_file[i]};
    }
}

static bool are_identical(vg_context *ctx, const char *caller, vg_tensor one, vg_tensor other) {
    if (vg_dtype_of(one) != vg_dtype_of(other) || !vg_shape_equal(vg_shape_of(one), vg_shape_of(other)) ||
        !vg_ok(ctx))
        return false;
    vg_array first = vg_array_on_host(ctx, caller, &vg_slot_at(one)->array, vg_dtype_of(one)),
             second = vg_array_on_host(ctx, caller, &vg_slot_at(other)->array, vg_dtype_of(other));
    bool same = first.buffer && second.buffer &&
                memcmp(vg_array_data(&first), vg_array_data(&second), (size_t)first.buffer->bytes) == 0;
    vg_array_drop(ctx, &first);
    vg_array_drop(ctx, &second);
    return same;
}

static void check_tie(const source *from, const char *name, const char *other) {
    vg_context *ctx = from->file.ctx;
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor first = vg_weight_file_read(from->stored, name),
              second = vg_weight_file_read(from->stored, other);
    if (!are_identical(ctx, from->file.caller, first, second))
        vg_file_fail(&from->file, VG_ERROR_ARGUMENT,
                     "\"%s\" and \"%s\" differ, but are tied in the module; skip one of them", name, other);
    vg_scope_end(scope);
}

static void find_names(const vg_parameter_list *list, const source *from, const comparison *result) {
    for (int64_t i = 0; i < list->total; i++) result->found_at[i] = -1;
    for (int64_t i = 0; i < list->name_count && vg_ok(from->file.ctx); i++) {
        int64_t *found_at = &result->found_at[list->firsts[i]];
        const char *name = stored_name(from, list->paths[i]);
        result->is_expected[list->firsts[i]] |= !is_skipped(from, list->paths[i]);
        if (name && *found_at >= 0)
            check_tie(from, stored_name(from, list->paths[*found_at]), name);
        else if (name)
            *found_at = i;
    }
}

static vg_tensor converted(const vg_parameter_list *list, int64_t index, const source *from, vg_tensor stored) {
    vg_dtype dtype = vg_dtype_of(list->tensors[index]);
    if (vg_is_quantized(vg_dtype_of(stored)) &&
        (vg_is_quantized(dtype) || vg_part_at(list, index)->held->is_declared_weight))
        return stored;
    if (vg_is_quantized(dtype) && !from->is_partial)
        return vg_quantize_named(stored, from->file.caller, list->paths[index]);
    return vg_cast(stored, vg_is_quantized(dtype) ? vg_model_dtype(list->owners[index]) : dtype);
}

// Once the load is sure to fail, tensors are still read for their shapes, but no longer kept.
static void read_tensor(const vg_parameter_list *list, int64_t index, const source *from, comparison *result) {
    vg_mismatch mismatch = {VG_MISMATCH_MISSING, index >= list->count, list->paths[index],
                            .shape = vg_shape_of(list->tensors[index])};
    if (result->found_at[index] < 0) {
        if (result->is_expected[index] && !from->is_partial) result->mismatches[result->count++] = mismatch;
        return;
    }
    mismatch.kind = VG_MISMATCH_SHAPE;
    mismatch.name = list->paths[result->found_at[index]];
    mismatch.stored_name = stored_name(from, mismatch.name);
    vg_scope scope = vg_scope_begin(from->file.ctx);
    vg_tensor stored = vg_weight_file_read(from->stored, mismatch.stored_name);
    mismatch.stored_shape = vg_shape_of(stored);
    if (vg_shape_equal(mismatch.shape, mismatch.stored_shape)) {
        result->matched++;
        if (result->count == 0 || from->options.lenient)
            result->values[index] = converted(list, index, from, stored);
    } else {
        result->mismatches[result->count++] = mismatch;
        result->breaks_adapter |= from->is_partial && vg_part_at(list, index)->role == VG_ROLE_ADAPTER;
    }
    vg_scope_return(scope, result->values[index]);
}

static comparison compare(const vg_module *module, const source *from) {
    vg_context *ctx = module->ctx;
    const char *caller = from->file.caller;
    const vg_parameter_list *list = &module->flat;
    comparison result = {0};
    result.values = vg_scratch(ctx, caller, list->total, sizeof(vg_tensor));
    result.found_at = vg_scratch(ctx, caller, list->total, sizeof(int64_t));
    result.is_expected = vg_scratch(ctx, caller, list->total, sizeof(bool));
    result.mismatches = vg_scratch(ctx, caller, list->total + from->names.paths.count, sizeof(vg_mismatch));
    if (!vg_ok(ctx)) return result;
    find_extras(module, from, &result);
    find_names(list, from, &result);
    for (int64_t i = 0; i < list->total && vg_ok(ctx); i++) read_tensor(list, i, from, &result);
    return result;
}

// ---- Replacing ----

static bool has_extra_adapter(const vg_load_report *report) {
    for (int64_t i = 0; i < report->extra; i++)
        if (strstr(report->mismatches[i].name, "lora_")) return true;
    return false;
}

static void refuse(const vg_module *module, const source *from, const vg_load_report *report) {
    vg_prefix_hint hint = {""};
    if (report->matched + report->misshapen == 0) hint = vg_hint_at_prefix(from->stored, module);
    bool needs_lora = !*hint.text && !from->is_partial && has_extra_adapter(report);
    vg_fail_on_mismatches(&from->file, report, needs_lora ? "; see vg_lora_add and vg_lora_load" : hint.text);
}

static vg_tensor value_at(vg_module *module, int64_t index, void *values) {
    (void)module;
    return ((const vg_tensor *)values)[index];
}

static void load(vg_module *module, const source *from) {
    if (!vg_module_flatten(module)) return;
    comparison result = compare(module, from);
    if (!vg_ok(module->ctx)) return;
    module->load_report = vg_make_load_report(&from->file, result.mismatches, result.count, result.matched);
    if (!module->load_report) return;
    if (result.count > 0 && (!from->options.lenient || result.matched == 0 || result.breaks_adapter))
        refuse(module, from, module->load_report);
    if (vg_module_replace(module, from->file.caller, value_at, result.values) && !from->is_partial)
        vg_mark_base(module, result.values);
}

bool vg_module_load(vg_module *module, const char *path, const vg_load_options *options) {
    if (!vg_module_flatten(module)) return false;
    source from = open_source(module, path, options, false);
    load(module, &from);
    close_source(&from);
    return vg_ok(module->ctx);
}

// ---- Adapters ----

// The rank of the adapter that the file has for the weight at `path`; 0 if it has none.
static int64_t stored_rank(const source *from, const char *path) {
    vg_context *ctx = from->file.ctx;
    const char *a = stored_name(from, vg_adapter_path(ctx, path, VG_LORA_A)),
               *b = stored_name(from, vg_adapter_path(ctx, path, VG_LORA_B)),
               *alpha = stored_name(from, vg_adapter_path(ctx, path, VG_LORA_ALPHA));
    vg_shape shape = a && b && alpha ? vg_shape_of(vg_weight_file_read(from->stored, b)) : VG_SCALAR;
    int64_t rank = shape.rank >= 2 && vg_shape_numel(&shape) > 0 ? shape.dims[1] : 0;
    if ((a || b || alpha) && rank == 0)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s: in %s, the adapter of \"%s\" needs lora_A, lora_alpha and a matrix lora_B",
                from->file.caller, from->file.path, path);
    return rank;
}

static bool check_room_for_adapter(const source *from, vg_tensor weight, int64_t rank) {
    const vg_shape shape = vg_shape_of(weight);
    double per_rank = (double)shape.dims[0] + (double)vg_shape_span(&shape, 1, shape.rank);
    return vg_check_room_for_weights(&from->file, from->stored, "the rank of an adapter",
                                     (double)rank * per_rank);
}

// A module may have parameters of its own with the names of an adapter's, beside a plain one.
static bool can_have_adapter(const vg_parameter_list *list, int64_t index) {
    const vg_module_part *weight = vg_part_at(list, index);
    const vg_module *owner = list->owners[index];
    if (weight->held->is_declared_weight || weight->held->adapter_owner) return true;
    if (!vg_may_be_weight(weight)) return false;
    for (int part = VG_LORA_A; part <= VG_LORA_ALPHA; part++)
        if (vg_module_find(owner, vg_adapter_path(owner->ctx, weight->name, (vg_adapter_part)part)))
            return false;
    return true;
}

// Returns whether it gave item `index` an adapter. That of a tied weight lies beside just one of its names.
static bool match_adapter(const vg_parameter_list *list, int64_t index, const source *from) {
    const char *path = list->paths[index];
    if (is_skipped(from, path) || !can_have_adapter(list, index)) return false;
    int64_t rank = stored_rank(from, path);
    bool has_adapter = vg_adapter_of(list->tensors[index]) != NULL;
    const vg_module_part *weight = vg_part_at(list, index);
    if (rank == 0 && has_adapter && weight->held->adapter.name == weight->name)
        vg_fail(from->file.ctx, VG_ERROR_ARGUMENT,
                "lora_load: \"%s\" has an adapter, but %s has none for it; see vg_lora_remove", path,
                from->file.path);
    if (rank == 0 || has_adapter || !check_room_for_adapter(from, list->tensors[index], rank)) return false;
    vg_attach_adapter(list, index, rank, 1);
    return true;
}

bool vg_lora_load(vg_module *module, const char *path, const vg_load_options *options) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    source from = open_source(module, path, options, true);
    if (vg_ok(ctx) && !vg_weight_file_name(from.stored, 0))
        vg_fail(ctx, VG_ERROR_FORMAT, "lora_load: %s holds no tensor", path);
    // Attaching outdates the module's list, and draws values that the file's then replace.
    const vg_parameter_list before = module->flat;
    vg_rng rng = ctx->rng;
    vg_marks added = vg_marks_for(module, from.file.caller);
    for (int64_t i = 0; added.at && i < before.name_count && vg_ok(ctx); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        added.at[before.firsts[i]] |= match_adapter(&before, i, &from);
        vg_scope_end(scope);
    }
    ctx->rng = rng;
    load(module, &from);
    close_source(&from);
    return vg_finish_adapting(&before, &added);
}

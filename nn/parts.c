// A module's own parts: its children, parameters and buffers.
//
// They lie in the order in which they were added. An imported network may have tens of thousands in one module,
// so the same allocation also has the places of the children, and a hash table of names. The table has twice as
// many cells as there is room for parts; a cell holds a part's place plus 1, or 0, and a taken cell passes on
// to the next.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "nn/module.h"

// The cell that has the name, or else the empty one where it would go. The hash is FNV-1a. It starts from the
// module's address, so that no file can hold names that always collide.
static int64_t *cell_of(const vg_module *module, const char *name, size_t length) {
    uint64_t hash = (uintptr_t)module, mask = 2 * (uint64_t)module->part_capacity - 1;
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)name[i]) * 0x100000001B3U;
    for (uint64_t at = hash * 0x9E3779B97F4A7C15U >> 32;; at++) {
        int64_t *cell = &module->name_table[at & mask];
        const char *found = *cell ? module->parts[*cell - 1].name : NULL;
        if (!found || (strncmp(found, name, length) == 0 && !found[length])) return cell;
    }
}

static vg_module_part *part_named(const vg_module *module, const char *name, size_t length) {
    int64_t cell = module->parts ? *cell_of(module, name, length) : 0;
    return cell ? &module->parts[cell - 1] : NULL;
}

const vg_module_part *vg_module_find(const vg_module *module, const char *path) {
    size_t length = strcspn(path, ".");
    const vg_module_part *part = part_named(module, path, length);
    if (!part || !path[length]) return part;
    return part->child ? vg_module_find(part->child, path + length + 1) : NULL;
}

const char *vg_last_name(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static void index_part(vg_module *module, int64_t place) {
    const vg_module_part *part = &module->parts[place];
    *cell_of(module, part->name, strlen(part->name)) = place + 1;
    if (part->child) module->child_places[module->child_count++] = place;
}

static void index_all(vg_module *module) {
    memset(module->name_table, 0, 2 * (size_t)module->part_capacity * sizeof(int64_t));
    module->child_count = 0;
    for (int64_t place = 0; place < module->part_count; place++) index_part(module, place);
}

static bool make_room(vg_module *module) {
    if (module->part_count < module->part_capacity) return true;
    int64_t capacity = vg_max(2, 2 * module->part_capacity);
    vg_module_part *parts = realloc(module->parts, (size_t)capacity * (sizeof *parts + 3 * sizeof(int64_t)));
    if (!parts) return false;
    module->parts = parts;
    module->part_capacity = capacity;
    module->child_places = (int64_t *)(parts + capacity);
    module->name_table = module->child_places + capacity;
    index_all(module);
    return true;
}

static void outdate_lists(vg_module *module) {
    for (; module; module = module->parent) vg_parameter_list_outdate(&module->flat);
}

bool vg_module_add_part(vg_module *module, const char *caller, const char *name, vg_module_part part) {
    vg_context *ctx = module->ctx;
    // Paths and patterns give these characters a meaning, or are free to.
    if (!name || !*name || strpbrk(name, ".|*!"))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: name \"%s\" is empty or has a dot or one of |*!", caller,
                       name ? name : "");
    if (vg_module_find(module, name))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: name \"%s\" is taken", caller, name);
    if (!vg_ok(ctx)) return false;
    if (!make_room(module) || !(part.name = strdup(name)))
        return vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for \"%s\"", caller, name);
    module->parts[module->part_count] = part;
    index_part(module, module->part_count++);
    outdate_lists(module);
    return true;
}

static void release_tensor(const vg_module_part *part) {
    if (--part->held->name_count > 0) return;
    if (vg_is_valid(part->tensor)) vg_tensor_destroy(part->tensor);
    free(part->held);
}

void vg_release_part(const vg_module_part *part) {
    if (part->held) release_tensor(part);
    free(part->name);
}

void vg_drop_dead_parts(vg_module *module) {
    if (!module->has_dead_parts) return;
    module->has_dead_parts = false;
    int64_t kept = 0;
    for (int64_t place = 0; place < module->part_count; place++) {
        const vg_module_part *part = &module->parts[place];
        if (part->child || vg_is_valid(part->tensor))
            module->parts[kept++] = *part;
        else
            vg_release_part(part);
    }
    module->part_count = kept;
    index_all(module);
    outdate_lists(module);
}

// ---- Parameters and buffers ----

// Does not go through vg_use, which would draw random values that were put off.
static vg_tensor copy_of(vg_context *ctx, const char *caller, vg_tensor initial, bool is_buffer) {
    const vg_slot *source = vg_ok(ctx) ? vg_slot_of(ctx, initial, caller, "initial") : NULL;
    if (!source) return vg_failed_tensor(ctx);
    bool is_quantized = vg_is_quantized(source->array.dtype);
    vg_tensor tensor = vg_tensor_adopt(ctx, vg_array_share(&source->array), NULL);
    vg_set_trains(tensor, !is_buffer && !is_quantized);
    // Q4_K memory is wrapped only by vg_module_share, and never changes.
    if (vg_ok(ctx) && vg_is_wrapped(tensor) && !is_quantized)
        vg_array_unshare(ctx, caller, &vg_slot_at(tensor)->array);
    return tensor;
}

vg_tensor vg_add_tensor(vg_module *module, const char *caller, const char *name, vg_tensor initial,
                        vg_module_part part) {
    if (!module) {
        vg_fail(initial.context, VG_ERROR_ARGUMENT, "%s: the module is NULL", caller);
        return vg_failed_tensor(initial.context);
    }
    vg_context *ctx = module->ctx;
    part.tensor = copy_of(ctx, caller, initial, part.is_buffer);
    vg_held_tensor *held = calloc(1, sizeof *held);
    if (!held) vg_fail(ctx, VG_ERROR_MEMORY, "%s: out of memory for \"%s\"", caller, name ? name : "");
    if (!held || !vg_module_add_part(module, caller, name, part)) {
        free(held);
        vg_release(part.tensor);
        return vg_failed_tensor(ctx);
    }
    held->name_count = 1;
    held->base_version = ctx->tensors.slots[part.tensor.slot].array.buffer->version;
    held->is_declared_weight = vg_is_declared_weight(&part);
    module->parts[module->part_count - 1].held = held;
    vg_tensor_set_owner(part.tensor, VG_OWNER_MODULE);
    return part.tensor;
}

vg_tensor vg_module_add_parameter(vg_module *module, const char *name, vg_tensor initial) {
    return vg_add_tensor(module, "module_add_parameter", name, initial, (vg_module_part){0});
}

vg_tensor vg_module_add_buffer(vg_module *module, const char *name, vg_tensor initial) {
    return vg_add_tensor(module, "module_add_buffer", name, initial, (vg_module_part){.is_buffer = true});
}

static void check_weight(vg_context *ctx, const char *caller, const char *name, vg_tensor initial,
                         const vg_weight_options *options) {
    bool is_linear = options->use == VG_WEIGHT_LINEAR;
    if (!VG_CHECK_RESERVED(ctx, caller, options) ||
        !vg_check_int(ctx, caller, "use", options->use, VG_WEIGHT_LINEAR, VG_WEIGHT_CONV_TRANSPOSE) ||
        !vg_check_int(ctx, caller, "groups", options->groups, 1, is_linear ? 1 : INT64_MAX) ||
        !vg_slot_of(ctx, initial, caller, "initial"))
        return;
    vg_shape shape = vg_shape_of(initial);
    if (shape.rank != (is_linear ? 2 : 5) || vg_numel(initial) == 0)
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: \"%s\" is %s, but the weight of %s and is not empty", caller, name,
                vg_show_shape(&shape).text, is_linear ? "vg_linear has rank 2" : "a convolution has rank 5");
    else if (options->groups > 1 && shape.dims[0] % options->groups != 0)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s: groups=%" PRId64 " does not divide the first size of \"%s\", which is %s", caller,
                options->groups, name, vg_show_shape(&shape).text);
    const vg_slot *bias = vg_is_none(options->bias) ? NULL : vg_slot_of(ctx, options->bias, caller, "bias");
    if (bias && bias->owner != VG_OWNER_MODULE)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: the bias of \"%s\" is no parameter; pass what vg_module_add_parameter returns", caller,
                name);
}

vg_tensor vg_module_add_weight(vg_module *module, const char *name, vg_tensor initial,
                               const vg_weight_options *options) {
    const char *caller = "module_add_weight";
    vg_weight_options given = options ? *options : (vg_weight_options){0};
    given.groups = vg_int_option(given.groups, 1);
    if (module) check_weight(module->ctx, caller, name ? name : "", initial, &given);
    return vg_add_tensor(module, caller, name, initial,
                         (vg_module_part){.role = VG_ROLE_WEIGHT, .groups = given.groups, .bias = given.bias});
}

bool vg_may_be_weight(const vg_module_part *part) {
    if (part->role != VG_ROLE_UNKNOWN || part->is_buffer) return false;
    int rank = vg_shape_of(part->tensor).rank;
    return (rank == 2 || rank == 5) && vg_numel(part->tensor) > 0;
}

// ---- Tying ----

static const char tie_caller[] = "module_tie";

// The module that has, or is to have, the part at `path`.
static vg_module *owner_of(vg_module *module, const char *path) {
    for (const char *dot; module && (dot = strchr(path, '.')); path = dot + 1) {
        const vg_module_part *part = part_named(module, path, (size_t)(dot - path));
        module = part ? part->child : NULL;
    }
    return module;
}

static bool check_tieable(vg_context *ctx, const vg_module_part *part, const char *path) {
    if (!part || part->child)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the module has no parameter or buffer \"%s\"", tie_caller,
                       path);
    if (part->held->adapter_owner || part->role == VG_ROLE_ADAPTER)
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "%s: \"%s\" has an adapter, or is a part of one; tie weights first", tie_caller, path);
    return true;
}

static bool check_alike(vg_context *ctx, const vg_module_part *old, const char *path,
                        const vg_module_part *shared, const char *source) {
    vg_shape wanted = vg_shape_of(old->tensor), found = vg_shape_of(shared->tensor);
    bool same_shape = vg_shape_equal(wanted, found);
    if (same_shape && old->is_buffer == shared->is_buffer) return true;
    return vg_fail(ctx, same_shape ? VG_ERROR_ARGUMENT : VG_ERROR_SHAPE,
                   "%s: \"%s\" is a %s %s, but \"%s\" is a %s %s", tie_caller, path,
                   old->is_buffer ? "buffer" : "parameter", vg_show_shape(&wanted).text, source,
                   shared->is_buffer ? "buffer" : "parameter", vg_show_shape(&found).text);
}

// The part keeps its role, and stays the bias of the weights beside it.
static void replace_tensor(vg_module *owner, vg_module_part *part, const vg_module_part *shared) {
    for (vg_module_part *other = owner->parts; other < owner->parts + owner->part_count; other++)
        if (other->bias.slot == part->tensor.slot && other->bias.generation == part->tensor.generation)
            other->bias = shared->tensor;
    shared->held->name_count++;
    shared->held->is_declared_weight |= vg_is_declared_weight(part);
    release_tensor(part);
    part->tensor = shared->tensor;
    part->held = shared->held;
    outdate_lists(owner);
}

vg_tensor vg_module_tie(vg_module *module, const char *path, const char *source) {
    vg_context *ctx = module ? module->ctx : NULL;
    if (!path || !source)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: %s is NULL", tie_caller, path ? "source" : "path");
    if (!module || !path || !source || !vg_ok(ctx)) return vg_failed_tensor(ctx);
    const vg_module_part *found = vg_module_find(module, source);
    if (!check_tieable(ctx, found, source) || !found) return vg_failed_tensor(ctx);
    vg_module_part shared = *found; // adding a part may move the original
    shared.bias = VG_NONE;
    vg_module *owner = owner_of(module, path);
    const char *name = vg_last_name(path);
    vg_module_part *old = owner ? part_named(owner, name, strlen(name)) : NULL;
    if (!owner)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the module has no child \"%.*s\"", tie_caller,
                (int)(name - path - 1), path);
    else if (!old && vg_module_add_part(owner, tie_caller, name, shared))
        shared.held->name_count++;
    else if (old && check_tieable(ctx, old, path) && check_alike(ctx, old, path, &shared, source))
        replace_tensor(owner, old, &shared);
    return vg_ok(ctx) ? shared.tensor : vg_failed_tensor(ctx);
}

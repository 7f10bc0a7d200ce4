// One copy of a model's weights for several contexts: each borrows the buffers of the owner and wraps them.
#include "core/tensor/borrowed.h"
#include "core/tensor/wrap.h"
#include "nn/module.h"

static const char caller[] = "module_share";

static void return_borrowed(void *borrowed) {
    vg_borrowed_return(borrowed);
}

// Wraps plain bytes, since Q4_K has no elements, and then gives them the array's description.
static vg_tensor wrap_borrowed(vg_context *ctx, vg_borrowed *borrowed) {
    vg_array array = borrowed->array;
    vg_tensor tensor = vg_wrap_as(ctx, caller, vg_array_spec(VG_U8, VG_SHAPE(array.buffer->bytes)),
                                  array.buffer->data, (vg_wrap_options){return_borrowed, .owner = borrowed});
    vg_slot *slot = vg_use(ctx, tensor, caller, "tensor");
    if (!slot) return tensor;
    array.buffer = slot->array.buffer;
    array.buffer->version = ++ctx->versions;
    slot->array = array;
    return tensor;
}

static vg_borrowed *borrow(vg_tensor tensor) {
    vg_context *ctx = tensor.context;
    const vg_slot *slot = vg_use(ctx, tensor, caller, "source");
    if (!slot) return NULL;
    return vg_borrow(ctx, caller, vg_array_on_host(ctx, caller, &slot->array, slot->array.dtype),
                     sizeof(vg_borrowed));
}

static bool check_match(vg_module *module, int64_t index, const vg_module_part *part) {
    vg_context *ctx = module->ctx;
    const char *name = module->flat.paths[index];
    if (!part || part->child)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the source has no \"%s\"", caller, name);
    vg_tensor own = module->flat.tensors[index];
    vg_shape wanted = vg_shape_of(own), found = vg_shape_of(part->tensor);
    vg_dtype dtype = vg_dtype_of(part->tensor);
    const vg_module_part *target = vg_part_at(&module->flat, index);
    bool takes_type =
        dtype == vg_dtype_of(own) ||
        (vg_is_quantized(dtype) && (target->held->is_declared_weight || vg_may_be_weight(target)));
    if (!vg_shape_equal(wanted, found) || !takes_type)
        return vg_fail(ctx, takes_type ? VG_ERROR_SHAPE : VG_ERROR_ARGUMENT,
                       "%s: \"%s\" is %s %s, but in the source it is %s %s", caller, name,
                       vg_dtype_name(vg_dtype_of(own)), vg_show_shape(&wanted).text, vg_dtype_name(dtype),
                       vg_show_shape(&found).text);
    return !vg_is_wrapped(part->tensor) ||
           vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the source itself borrows \"%s\"; share from its owner", caller,
                   name);
}

// The caller looks for errors in the borrower's context only.
static void move_error(vg_context *from, vg_context *to) {
    if (vg_ok(from)) return;
    vg_fail(to, vg_error(from), "%s: in the source's context: %s", caller, vg_error_message(from));
    vg_clear_error(from);
}

static vg_tensor make_borrowed(vg_module *module, int64_t index, void *argument) {
    const vg_module *source = argument;
    const vg_module_part *part = vg_module_find(source, module->flat.paths[index]);
    vg_borrowed *borrowed = check_match(module, index, part) ? borrow(part->tensor) : NULL;
    move_error(source->ctx, module->ctx);
    return borrowed ? wrap_borrowed(module->ctx, borrowed) : VG_NONE;
}

static bool check_ties(const vg_module *module, const vg_module *source) {
    const vg_parameter_list *list = &module->flat;
    for (int64_t i = list->total; i < list->name_count; i++) {
        const char *path = list->paths[i], *first_path = list->paths[list->firsts[i]];
        const vg_module_part *part = vg_module_find(source, path), *first = vg_module_find(source, first_path);
        if (!part || !first || part->held != first->held)
            return vg_fail(module->ctx, VG_ERROR_ARGUMENT,
                           "%s: \"%s\" is tied to \"%s\", but not in the source", caller, path, first_path);
    }
    return true;
}

bool vg_module_share(vg_module *module, vg_module *source) {
    if (!vg_module_flatten(module)) return false;
    vg_context *ctx = module->ctx;
    if (!source || source->ctx == ctx)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: source must be a module of another context", caller);
    if (!vg_ok(source->ctx))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the source's context holds an error: %s", caller,
                       vg_error_message(source->ctx));
    if (!vg_module_flatten(source)) move_error(source->ctx, ctx);
    for (int64_t i = 0; i < source->flat.name_count; i++)
        if (!vg_module_find(module, source->flat.paths[i]))
            return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the source has \"%s\", but the module does not", caller,
                           source->flat.paths[i]);
    return check_ties(module, source) && vg_module_replace(module, caller, make_borrowed, source);
}

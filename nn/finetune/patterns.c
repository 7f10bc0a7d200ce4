#include "nn/finetune/patterns.h"

#include <stdlib.h>
#include <string.h>

#include "nn/layers/dense.h"
#include "voxgrad/autograd.h"
#include "voxgrad/finetune.h"

// After a mismatch, the last star takes one more character; earlier stars never need to.
static bool alternative_selects(const char *pattern, const char *end, const char *path) {
    const char *after_star = NULL, *retry = NULL;
    for (;;) {
        if (pattern == end && (!*path || *path == '.')) return true;
        if (pattern < end && *pattern == '*')
            after_star = ++pattern, retry = path;
        else if (pattern < end && *pattern == *path)
            pattern++, path++;
        else if (after_star && *retry)
            pattern = after_star, path = ++retry;
        else
            return false;
    }
}

typedef struct alternative {
    const char *first, *end;
} alternative;

// Leaves `*rest` NULL after the last.
static alternative next_alternative(const char **rest) {
    alternative text = {*rest + strspn(*rest, " "), *rest + strcspn(*rest, "|")};
    *rest = *text.end ? text.end + 1 : NULL;
    while (text.end > text.first && text.end[-1] == ' ') text.end--;
    return text;
}

bool vg_pattern_selects(const char *pattern, const char *path) {
    while (pattern) {
        alternative text = next_alternative(&pattern);
        if (alternative_selects(text.first, text.end, path)) return true;
    }
    return false;
}

static bool is_wanted(const vg_module *module, int64_t index, vg_wanted wanted) {
    if (wanted == VG_DENSE_WEIGHT) return vg_layer_of_weight(module, index);
    if (wanted == VG_PARAMETER_THAT_CAN_TRAIN && vg_is_quantized(vg_dtype_of(module->flat.tensors[index])))
        return false;
    return wanted == VG_ANY_TENSOR || index < module->flat.count;
}

bool vg_check_pattern(vg_module *module, const char *caller, const char *pattern, vg_wanted wanted) {
    static const char *const names[] = {"parameter", "parameter that can train", "linear or convolution layer",
                                        "parameter or buffer"};
    if (!vg_module_flatten(module)) return false;
    if (!pattern) return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: pattern is NULL", caller);
    const vg_parameter_list *list = &module->flat;
    while (pattern) {
        alternative text = next_alternative(&pattern);
        bool found = false;
        for (int64_t i = 0; i < list->total && !found; i++)
            found = is_wanted(module, i, wanted) && alternative_selects(text.first, text.end, list->paths[i]);
        if (!found)
            return vg_fail(
                module->ctx, VG_ERROR_ARGUMENT, "%s: \"%.*s\" selects no %s; the first path is \"%s\"", caller,
                (int)(text.end - text.first), text.first, names[wanted], list->total ? list->paths[0] : "");
    }
    return true;
}

static vg_selection *add_selection(vg_parameter_list *list, const char *pattern) {
    size_t bytes = strlen(pattern) + 1;
    vg_selection *selection = malloc(sizeof *selection + (size_t)list->count * sizeof(vg_tensor) + bytes);
    if (!selection) return NULL;
    *selection =
        (vg_selection){list->selections, memcpy(selection->tensors + list->count, pattern, bytes), .count = 0};
    for (int64_t i = 0; i < list->count; i++)
        if (vg_pattern_selects(pattern, list->paths[i]))
            selection->tensors[selection->count++] = list->tensors[i];
    return list->selections = selection;
}

vg_tensors vg_select_parameters(vg_module *module, const char *pattern) {
    if (!vg_check_pattern(module, "select_parameters", pattern, VG_ANY_PARAMETER) || !pattern)
        return (vg_tensors){0};
    const vg_selection *selection = module->flat.selections;
    while (selection && strcmp(selection->pattern, pattern) != 0) selection = selection->next;
    if (selection || (selection = add_selection(&module->flat, pattern)))
        return (vg_tensors){selection->tensors, selection->count};
    vg_fail(module->ctx, VG_ERROR_MEMORY, "select_parameters: out of memory for the list");
    return (vg_tensors){0};
}

bool vg_module_set_trainable(vg_module *module, const char *pattern, bool trainable) {
    vg_wanted wanted = trainable ? VG_PARAMETER_THAT_CAN_TRAIN : VG_ANY_PARAMETER;
    if (!vg_check_pattern(module, "module_set_trainable", pattern, wanted)) return false;
    for (int64_t i = 0; i < module->flat.count; i++)
        if (is_wanted(module, i, wanted) && vg_pattern_selects(pattern, module->flat.paths[i]))
            vg_set_requires_grad(module->flat.tensors[i], trainable);
    return vg_ok(module->ctx);
}

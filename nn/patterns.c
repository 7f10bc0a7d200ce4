#include "nn/patterns.h"

#include <stdlib.h>
#include <string.h>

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

bool vg_pattern_selects(const char *pattern, const char *path) {
    while (pattern) {
        const char *end = pattern + strcspn(pattern, "|"), *next = *end ? end + 1 : NULL;
        pattern += strspn(pattern, " ");
        while (end > pattern && end[-1] == ' ') end--;
        if (alternative_selects(pattern, end, path)) return true;
        pattern = next;
    }
    return false;
}

bool vg_fail_pattern(const vg_module *module, const char *caller, const char *pattern, const char *what) {
    if (!pattern) return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: pattern is NULL", caller);
    return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: pattern \"%s\" selects no %s; the first path is \"%s\"",
                   caller, pattern, what, module->flat.count ? module->flat.paths[0] : "");
}

vg_tensors vg_select_parameters(vg_module *module, const char *pattern) {
    const char *caller = "select_parameters";
    if (!vg_module_flatten(module)) return (vg_tensors){0};
    vg_tensor *selection = realloc(module->selection, ((size_t)module->flat.count + 1) * sizeof *selection);
    if (!selection) {
        vg_fail(module->ctx, VG_ERROR_MEMORY, "%s: out of memory for the list", caller);
        return (vg_tensors){0};
    }
    int64_t count = 0;
    for (int64_t i = 0; i < module->flat.count; i++)
        if (vg_pattern_selects(pattern, module->flat.paths[i])) selection[count++] = module->flat.tensors[i];
    if (count == 0) vg_fail_pattern(module, caller, pattern, "parameter");
    return (vg_tensors){module->selection = selection, count};
}

bool vg_module_set_trainable(vg_module *module, const char *pattern, bool trainable) {
    if (!vg_module_flatten(module)) return false;
    const vg_parameter_list *list = &module->flat;
    bool any = false;
    for (int64_t i = 0; i < list->count; i++) {
        if (!vg_pattern_selects(pattern, list->paths[i])) continue;
        if (trainable && vg_dtype_of(list->tensors[i]) == VG_Q4_K) continue;
        vg_set_requires_grad(list->tensors[i], trainable);
        any = true;
    }
    if (!any)
        vg_fail_pattern(module, "module_set_trainable", pattern,
                        trainable ? "parameter that can train" : "parameter");
    return vg_ok(module->ctx);
}

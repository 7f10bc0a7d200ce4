#include "nn/finetune/patterns.h"

#include <stdlib.h>
#include <string.h>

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

vg_marks vg_marks_for(const vg_module *module, const char *caller) {
    int64_t bytes = (module->flat.total + 1) * (int64_t)sizeof(bool);
    return (vg_marks){module->ctx, vg_take_record(module->ctx, bytes, caller), bytes};
}

void vg_marks_free(vg_marks *marks) {
    if (marks->at) vg_give_record(marks->ctx, marks->at, marks->bytes);
    marks->at = NULL;
}

typedef bool (*part_test)(const vg_module_part *part);

static bool is_parameter(const vg_module_part *part) {
    return !part->is_buffer;
}

static bool can_train(const vg_module_part *part) {
    return !part->is_buffer && !vg_is_quantized(vg_dtype_of(part->tensor));
}

// Returns whether the alternative selects anything. A tied tensor is selected by any of its paths.
static bool mark(const vg_parameter_list *list, alternative text, part_test is_wanted, bool *marks) {
    bool found = false;
    for (int64_t i = 0; i < list->name_count; i++)
        if (alternative_selects(text.first, text.end, list->paths[i]) && is_wanted(vg_part_at(list, i)))
            found = marks[list->firsts[i]] = true;
    return found;
}

static bool fail_to_select(const vg_module *module, const char *caller, alternative text, const char *what) {
    const vg_parameter_list *list = &module->flat;
    return vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: \"%.*s\" selects no %s; the first path is \"%s\"",
                   caller, (int)(text.end - text.first), text.first, what, list->total ? list->paths[0] : "");
}

vg_marks vg_select(vg_module *module, const char *caller, const char *pattern, vg_wanted wanted) {
    static const struct {
        const char *name;
        part_test test, failing_that;
    } kinds[] = {
        [VG_ANY_PARAMETER] = {"parameter", is_parameter, NULL},
        [VG_PARAMETER_THAT_CAN_TRAIN] = {"parameter that can train", can_train, NULL},
        [VG_ANY_WEIGHT] = {"linear or convolution layer, and no parameter of rank 2 or 5 that could be "
                           "the weight of one",
                           vg_is_declared_weight, vg_may_be_weight}};
    if (!vg_module_flatten(module)) return (vg_marks){0};
    if (!pattern) vg_fail(module->ctx, VG_ERROR_ARGUMENT, "%s: pattern is NULL", caller);
    vg_marks marks = pattern ? vg_marks_for(module, caller) : (vg_marks){0};
    while (pattern && marks.at) {
        alternative text = next_alternative(&pattern);
        if (mark(&module->flat, text, kinds[wanted].test, marks.at)) continue;
        if (kinds[wanted].failing_that && mark(&module->flat, text, kinds[wanted].failing_that, marks.at))
            continue;
        fail_to_select(module, caller, text, kinds[wanted].name);
        vg_marks_free(&marks);
    }
    return marks;
}

static bool selects_any(alternative text, const char *const *names, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (alternative_selects(text.first, text.end, names[i])) return true;
    return false;
}

bool vg_check_skip(const vg_module *module, const char *caller, const char *pattern, const char *const *stored,
                   int64_t count) {
    while (pattern) {
        alternative text = next_alternative(&pattern);
        if (!selects_any(text, (const char *const *)module->flat.paths, module->flat.name_count) &&
            !selects_any(text, stored, count))
            return fail_to_select(module, caller, text, "parameter or buffer, and nothing in the file");
    }
    return true;
}

static vg_selection *add_selection(vg_parameter_list *list, const char *pattern, const bool *selected) {
    size_t bytes = strlen(pattern) + 1;
    vg_selection *selection = malloc(sizeof *selection + (size_t)list->count * sizeof(vg_tensor) + bytes);
    if (!selection) return NULL;
    *selection =
        (vg_selection){list->selections, memcpy(selection->tensors + list->count, pattern, bytes), .count = 0};
    for (int64_t i = 0; i < list->count; i++)
        if (selected[i]) selection->tensors[selection->count++] = list->tensors[i];
    return list->selections = selection;
}

vg_tensors vg_select_parameters(vg_module *module, const char *pattern) {
    vg_marks selected = vg_select(module, "select_parameters", pattern, VG_ANY_PARAMETER);
    if (!selected.at || !pattern) return (vg_tensors){0};
    const vg_selection *selection = module->flat.selections;
    while (selection && strcmp(selection->pattern, pattern) != 0) selection = selection->next;
    if (!selection) selection = add_selection(&module->flat, pattern, selected.at);
    vg_marks_free(&selected);
    if (selection) return (vg_tensors){selection->tensors, selection->count};
    vg_fail(module->ctx, VG_ERROR_MEMORY, "select_parameters: out of memory for the list");
    return (vg_tensors){0};
}

bool vg_module_set_trainable(vg_module *module, const char *pattern, bool trainable) {
    vg_wanted wanted = trainable ? VG_PARAMETER_THAT_CAN_TRAIN : VG_ANY_PARAMETER;
    vg_marks selected = vg_select(module, "module_set_trainable", pattern, wanted);
    if (!selected.at) return false;
    for (int64_t i = 0; i < module->flat.count; i++)
        if (selected.at[i]) vg_set_trains(module->flat.tensors[i], trainable);
    vg_marks_free(&selected);
    return vg_ok(module->ctx);
}

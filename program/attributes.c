// Reading and setting the attributes of an instruction.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "program/program.h"

const vg_attribute *vg_find_attribute(const vg_instruction *instruction, const char *name) {
    for (const vg_attribute *at = instruction ? instruction->attributes : NULL; at; at = at->next)
        if (strcmp(at->name, name) == 0) return at;
    return NULL;
}

static const vg_attribute *find(const vg_instruction *instruction, const char *name, vg_attribute_kind kind,
                                const char *description) {
    const vg_attribute *found = vg_find_attribute(instruction, name);
    if (!found || found->kind == kind) return found;
    vg_fail(instruction->program->ctx, VG_ERROR_FORMAT, "attribute %s must be %s", name, description);
    return NULL;
}

int64_t vg_int_attribute(const vg_instruction *instruction, const char *name, int64_t fallback) {
    const vg_attribute *found = find(instruction, name, VG_ATTRIBUTE_INT, "an integer");
    return found ? found->ints[0] : fallback;
}

double vg_real_attribute(const vg_instruction *instruction, const char *name, double fallback) {
    const vg_attribute *found = find(instruction, name, VG_ATTRIBUTE_REAL, "a float");
    return found ? found->reals[0] : fallback;
}

const char *vg_text_attribute(const vg_instruction *instruction, const char *name, const char *fallback) {
    const vg_attribute *found = find(instruction, name, VG_ATTRIBUTE_TEXT, "a string");
    return found ? found->text : fallback;
}

int vg_choice_attribute(const vg_instruction *instruction, const char *name, const char *const *choices) {
    const char *text = vg_text_attribute(instruction, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0) return i;
    vg_fail(instruction->program->ctx, VG_ERROR_UNSUPPORTED, "%s=\"%.60s\" is not supported", name, text);
    return 0;
}

vg_ints vg_ints_attribute(const vg_instruction *instruction, const char *name) {
    const vg_attribute *found = find(instruction, name, VG_ATTRIBUTE_INTS, "a list of integers");
    vg_ints list = {.count = -1};
    if (found && found->count > VG_COUNT_OF(list.items))
        vg_fail(instruction->program->ctx, VG_ERROR_UNSUPPORTED,
                "attribute %s has %" PRId64 " values, but tensors have at most %d axes", name, found->count,
                VG_MAX_RANK);
    else if (found)
        for (list.count = 0; list.count < found->count; list.count++)
            list.items[list.count] = found->ints[list.count];
    return list;
}

void vg_remove_attribute(vg_instruction *instruction, const char *name) {
    if (!instruction) return;
    vg_attribute **place = &instruction->attributes;
    while (*place && strcmp((*place)->name, name) != 0) place = &(*place)->next;
    if (*place) *place = (*place)->next;
}

void vg_set_attribute(vg_instruction *instruction, vg_attribute attribute) {
    if (!instruction) return;
    vg_remove_attribute(instruction, attribute.name);
    // At the end, so that a program which is stored and restored is stored as the same bytes again.
    vg_attribute **place = &instruction->attributes;
    while (*place) place = &(*place)->next;
    attribute.next = NULL;
    *place = vg_program_copy(instruction->program, &attribute, sizeof attribute);
}

static const void *copy_for(const vg_instruction *instruction, const void *bytes, size_t size) {
    return instruction ? vg_program_copy(instruction->program, bytes, size) : NULL;
}

void vg_set_int_attribute(vg_instruction *instruction, const char *name, int64_t number) {
    vg_set_attribute(instruction, (vg_attribute){.name = name,
                                                 VG_ATTRIBUTE_INT,
                                                 1,
                                                 .ints = copy_for(instruction, &number, sizeof number)});
}

void vg_set_real_attribute(vg_instruction *instruction, const char *name, double number) {
    float narrow = (float)number;
    vg_set_attribute(instruction, (vg_attribute){.name = name,
                                                 VG_ATTRIBUTE_REAL,
                                                 1,
                                                 .reals = copy_for(instruction, &narrow, sizeof narrow)});
}

void vg_set_text_attribute(vg_instruction *instruction, const char *name, const char *text) {
    vg_set_attribute(instruction, (vg_attribute){.name = name, VG_ATTRIBUTE_TEXT, .text = text});
}

void vg_set_ints_attribute(vg_instruction *instruction, const char *name, const int64_t *ints, int64_t count) {
    vg_set_attribute(instruction,
                     (vg_attribute){.name = name,
                                    VG_ATTRIBUTE_INTS,
                                    count,
                                    .ints = copy_for(instruction, ints, (size_t)count * sizeof *ints)});
}

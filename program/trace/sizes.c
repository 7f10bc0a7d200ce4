// Finding the axes of the inputs that may vary.
//
// An axis is tried at many other sizes, alone and along with those that are open already. A size that the
// function refuses says nothing, as the odd ones do for a U-Net. At every other size it must call the same ops,
// and every number that changes must have a formula. Otherwise the axis stays fixed, since the program would be
// wrong at a size that the function takes.
#include <string.h>

#include "core/arithmetic.h"
#include "program/trace/formulas.h"
#include "program/trace/tracer.h"

// A function may take only multiples of a stride, a patch or a window, so the changes are of many kinds. The
// small ones come first, and only the first few that work are combined with changes of other axes.
static const int64_t side_changes[] = {1, 2, 3, -1, 4, 5, -2, 6, 7, 8, -3, -4, -8, 13, 16, 32, 64, 96, 160};
static const int64_t batch_changes[] = {1, 2, -1, 3, 6};
enum { COMBINED_CHANGES = 8, COMBINATIONS = 8, LEAST_OTHER_SIZES = 2, MOST_VARIABLES = 16 };

// Axes that change together, such as the depths of an image and of its labels.
typedef struct variable {
    int *axes; // of each input, or -1
    int64_t changes[COMBINED_CHANGES];
    int change_count;
} variable;

typedef struct prober {
    vg_tracer tracer;
    vg_program *program; // of the examples
    vg_trace_table table;
    int count;
    vg_array *examples, *inputs; // described only
    unsigned *open_axes;         // of each input
    variable variables[MOST_VARIABLES];
    int variable_count;
    vg_rng rng;
    bool differs; // a trace of the variable on trial is unlike the first
} prober;

// Traces `inputs`, and sets them back to the examples. Returns whether that added a row.
static bool probe(prober *p) {
    vg_context *ctx = p->tracer.ctx;
    bool is_tried = vg_ok(ctx) && !p->differs;
    vg_program *other = is_tried ? vg_trace_once(&p->tracer, p->inputs, p->count) : NULL;
    memcpy(p->inputs, p->examples, (size_t)p->count * sizeof *p->inputs);
    if (!is_tried) return false;
    vg_status status = vg_error(ctx);
    if (status != VG_ERROR_MEMORY && status != VG_ERROR_DEVICE) vg_clear_error(ctx);
    p->differs = other ? !vg_traces_are_alike(p->program, other) : status == VG_ERROR_UNSUPPORTED;
    bool adds = other && !p->differs;
    if (adds) vg_add_trace_row(&p->table, other);
    vg_program_destroy(other);
    return adds;
}

static void change(prober *p, const variable *v, int64_t by) {
    for (int i = 0; i < p->count; i++)
        if (v->axes[i] >= 0) p->inputs[i].shape.dims[v->axes[i]] += by;
}

static void try_change(prober *p, variable *v, int64_t size, int64_t by) {
    for (int i = 0; i < v->change_count; i++)
        if (v->changes[i] == by) return;
    if (by == 0 || size + by < 1) return;
    change(p, v, by);
    if (probe(p) && v->change_count < COMBINED_CHANGES) v->changes[v->change_count++] = by;
}

static void try_changes(prober *p, variable *v, int64_t size, bool is_batch) {
    const int64_t *changes = is_batch ? batch_changes : side_changes;
    for (int i = 0; i < (is_batch ? VG_COUNT_OF(batch_changes) : VG_COUNT_OF(side_changes)); i++)
        try_change(p, v, size, changes[i]);
    try_change(p, v, size, size);
    try_change(p, v, size, -size / 2);
    if (is_batch) try_change(p, v, size, 1 - size);
}

// Axes that are equal in the examples need not be so, and then a formula must not take one for the other.
static void try_apart(prober *p, const variable *v) {
    for (int i = 0; i < p->count; i++) {
        for (int k = 0; k < LEAST_OTHER_SIZES && v->axes[i] >= 0; k++) {
            p->inputs[i].shape.dims[v->axes[i]] += v->changes[k];
            probe(p);
        }
    }
}

// The variable on trial follows the open ones. Returns whether the function took any combination.
static bool try_combinations(prober *p) {
    bool is_taken = p->variable_count == 0;
    for (int round = 0; round < COMBINATIONS && p->variable_count > 0; round++) {
        for (const variable *v = p->variables; v <= p->variables + p->variable_count; v++)
            change(p, v, v->changes[round ? vg_rng_int(&p->rng, 0, v->change_count) : 0]);
        is_taken |= probe(p);
    }
    return is_taken;
}

// The axis of `other` that has the same meaning as `axis` of `shape`; -1 if there seems to be none. Labels and
// grids have no channels, so their sides come one axis earlier.
static int counterpart(const vg_shape *shape, int axis, const vg_shape *other) {
    if (axis == 0) return other->rank > 0 && other->dims[0] == shape->dims[0] ? 0 : -1;
    for (int shift = 0; shift < 2 && shift < axis; shift++) {
        bool same = other->rank + shift >= shape->rank;
        for (int k = (int)vg_min(axis, 2); k < shape->rank && same; k++)
            same = other->dims[k - shift] == shape->dims[k];
        if (same) return axis - shift;
    }
    return -1;
}

// Returns how many axes it has.
static int choose_axes(const prober *p, variable *v, int input, int axis, bool with_counterparts) {
    int count = 0;
    for (int i = 0; i < p->count; i++) {
        int own = i == input ? axis
                  : i > input && with_counterparts
                      ? counterpart(&p->examples[input].shape, axis, &p->examples[i].shape)
                      : -1;
        v->axes[i] = own >= 0 && p->open_axes[i] >> own & 1 ? -1 : own;
        count += v->axes[i] >= 0;
    }
    return count;
}

static bool try_variable(prober *p, variable *v, int64_t size, bool is_batch, bool has_several_axes) {
    int64_t rows = p->table.rows, numbers = p->table.numbers.count;
    p->differs = false;
    v->change_count = 0;
    try_changes(p, v, size, is_batch);
    bool varies = v->change_count >= LEAST_OTHER_SIZES;
    if (varies && has_several_axes) try_apart(p, v);
    if (varies && try_combinations(p) && !p->differs && vg_can_generalize(p->program, &p->table)) return true;
    p->table.rows = rows;
    p->table.numbers.count = numbers;
    return false;
}

static void try_axis(prober *p, int input, int axis) {
    variable *v = &p->variables[p->variable_count];
    if (!v->axes && !(v->axes = vg_program_take(p->program, p->count, sizeof *v->axes))) return;
    int64_t size = p->examples[input].shape.dims[axis];
    bool opens = choose_axes(p, v, input, axis, true) > 1 && try_variable(p, v, size, axis == 0, true);
    if (!opens) choose_axes(p, v, input, axis, false);
    if (!opens && !try_variable(p, v, size, axis == 0, false)) return;
    for (int i = 0; i < p->count; i++) p->open_axes[i] |= v->axes[i] >= 0 ? 1U << v->axes[i] : 0;
    p->variable_count++;
}

static void open_sizes(prober *p) {
    p->open_axes = vg_program_take(p->program, p->count, sizeof *p->open_axes);
    vg_add_trace_row(&p->table, p->program);
    for (int i = 0; i < p->count; i++) {
        const vg_shape *shape = &p->examples[i].shape;
        for (int axis = 0; axis < shape->rank && p->variable_count < MOST_VARIABLES && vg_ok(p->tracer.ctx);
             axis++) {
            bool is_channels = axis == 1 && shape->rank == 5;
            if (!is_channels && !(p->open_axes[i] >> axis & 1)) try_axis(p, i, axis);
        }
    }
    vg_generalize(p->program, &p->table);
    vg_list_free(p->tracer.ctx, &p->table.numbers);
}

vg_program *vg_trace_function(vg_context *ctx, const vg_traced_function *function, vg_tensors examples,
                              bool opens_sizes) {
    int64_t bytes = 2 * examples.count * (int64_t)sizeof(vg_array);
    prober p = {.count = (int)examples.count, .examples = vg_take_record(ctx, bytes, "trace")};
    if (!p.examples) return NULL;
    p.inputs = p.examples + p.count;
    for (int i = 0; i < p.count; i++) {
        const vg_slot *slot =
            vg_is_none(examples.items[i]) ? NULL : vg_slot_of(ctx, examples.items[i], "trace", "an example");
        if (slot) p.examples[i] = p.inputs[i] = vg_array_spec(slot->array.dtype, slot->array.shape);
    }
    vg_tracer_begin(&p.tracer, ctx, function);
    p.program = vg_trace_once(&p.tracer, p.examples, p.count);
    if (p.program && opens_sizes) open_sizes(&p);
    vg_tracer_end(&p.tracer);
    vg_give_record(ctx, p.examples, bytes);
    if (vg_ok(ctx)) return p.program;
    vg_program_destroy(p.program);
    return NULL;
}

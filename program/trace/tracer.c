// The observer that records ops, and keeps them from computing.
//
// Every tensor that depends on the inputs is a *placeholder*: its buffer holds a formula in place of values,
// and knows the program's value that it stands for. Evaluating that formula is an error. So no way of reading
// the tensor, be it vg_item or a custom op's kernel, can turn what one example gave into a constant of the
// program. A tensor that shares the buffer, as the result of vg_detach does, is the same placeholder.
//
// An op gets a *blank* for each placeholder: a formula for zeros, which it may read. While the function runs,
// the only fusion rule is that a kernel with a blank among its inputs gives blanks. So an op checks its
// arguments and finds its shape as always, but takes hardly any time or memory, however large the example is.
//
// Ops on parameters and constants alone are recorded too, but do compute, since the function may read those.
#include "program/trace/tracer.h"

#include <string.h>

#include "core/arithmetic.h"
#include "ops/adapter.h"
#include "program/trace/translate.h"
#include "voxgrad/autograd.h"

// Neither formula ever reaches a row of a back end, so they are of no kind that one reads.
static vg_array deferred(vg_context *ctx, const vg_array *like,
                         vg_array (*evaluate)(vg_context *, const char *, const vg_formula *)) {
    if (!vg_ok(ctx)) return (vg_array){0};
    vg_formula formula = {.kind = VG_FORMULA_LOSS_GRAD + 1, vg_array_like(like), .evaluate = evaluate};
    return vg_array_defer(ctx, "trace", &formula);
}

static bool is_deferred(const vg_array *array,
                        vg_array (*evaluate)(vg_context *, const char *, const vg_formula *)) {
    return array->buffer && array->buffer->formula && array->buffer->formula->evaluate == evaluate;
}

// ---- Blanks ----

static vg_array give_zeros(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_array zeros = formula->result;
    if (!vg_array_allocate(ctx, caller, &zeros)) return (vg_array){0};
    vg_array_fill(ctx, &zeros, 0);
    return zeros;
}

static bool reads_a_blank(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        if (is_deferred(&call->in[i], give_zeros)) return true;
    return false;
}

static void give_blanks(vg_context *ctx, vg_call *call) {
    for (int i = 0; i < VG_MAX_OUTPUTS; i++)
        if (vg_array_present(&call->out[i]) && !call->out[i].buffer)
            call->out[i] = deferred(ctx, &call->out[i], give_zeros);
}

// ---- Placeholders ----

typedef struct placeholder {
    vg_derived derived;
    vg_value *value;
} placeholder;

static vg_array refuse_to_give(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_fail(
        ctx, VG_ERROR_UNSUPPORTED,
        "%s: tensor %s depends on the inputs of a module that is exported, so it has no values. Only the ops "
        "of ops.h can take it, and not vg_item, vg_read, vg_write, vg_assign or a custom op's own code",
        caller, vg_show_shape(&formula->result.shape).text);
    return (vg_array){0};
}

static void end_placeholder(vg_context *ctx, vg_derived *derived) {
    vg_give_record(ctx, derived, sizeof(placeholder));
}

static vg_tensor make_placeholder(vg_context *ctx, vg_value *value) {
    if (!value) return vg_failed_tensor(ctx);
    vg_array spec = vg_array_spec(value->dtype, value->shape), array = deferred(ctx, &spec, refuse_to_give);
    placeholder *note = array.buffer ? vg_take_record(ctx, sizeof *note, "trace") : NULL;
    if (note) {
        *note = (placeholder){{.end = end_placeholder}, value};
        array.buffer->derived = &note->derived;
    }
    return vg_tensor_adopt(ctx, array, NULL);
}

// NULL for any other array, and for a placeholder that the function has kept from an earlier run.
static vg_value *stood_for(const vg_tracer *self, const vg_array *array) {
    if (!is_deferred(array, refuse_to_give) || array->buffer->version < self->first_version) return NULL;
    return ((const placeholder *)array->buffer->derived)->value;
}

// ---- Tensors that have values ----

typedef struct record {
    uint32_t generation;
    const char *name; // of a parameter
    vg_tensor merged; // for a weight with an adapter
    vg_value *value;  // in this run, as long as the buffer has `version`
    uint64_t version;
} record;

// Takes a valid tensor. The record moves when another is asked for. NULL on failure.
static record *record_of(vg_tracer *self, vg_tensor tensor) {
    while (self->records.count <= tensor.slot)
        if (!VG_LIST_ADD(self->ctx, &self->records, record)) return NULL;
    record *found = VG_LIST_ITEM(self->records, record, tensor.slot);
    if (found->generation != tensor.generation) *found = (record){.generation = tensor.generation};
    return found;
}

static void remember(vg_tracer *self, vg_tensor tensor, vg_value *value) {
    record *known = vg_ok(self->ctx) ? record_of(self, tensor) : NULL;
    if (!known) return;
    known->value = value;
    known->version = vg_slot_at(tensor)->array.buffer->version;
}

// A tensor that is full of one number is recorded as that and its shape, which may then vary. A short list may
// hold equal sizes by chance, so there this goes only for zeros and ones.
static vg_value *add_constant(vg_program *program, vg_tensor tensor) {
    vg_dtype dtype = vg_dtype_of(tensor);
    vg_shape shape = vg_shape_of(tensor);
    int64_t count = vg_shape_numel(&shape), size = vg_dtype_size(dtype);
    const char *bytes = shape.rank && count && size ? vg_host_values(tensor, dtype) : NULL;
    if (!bytes || memcmp(bytes, bytes + size, (size_t)((count - 1) * size)) != 0)
        return vg_add_constant(program, NULL, tensor);
    vg_tensor element = vg_from_data(program->ctx, dtype, VG_SCALAR, bytes);
    double number = vg_item(element);
    if (count <= VG_LONGEST_SIZE_LIST && number != 0 && number != 1)
        return vg_add_constant(program, NULL, tensor);
    return vg_expanded(program, vg_add_constant(program, NULL, element), shape);
}

// `dtype` is what Q4_K is to be expanded to.
static vg_value *value_of(vg_tracer *self, vg_tensor tensor, vg_dtype dtype) {
    vg_context *ctx = self->ctx;
    const vg_array array = vg_slot_at(tensor)->array;
    vg_value *value = stood_for(self, &array);
    const record *known = value ? NULL : record_of(self, tensor);
    if (!known) return value;
    if (known->value && known->version == array.buffer->version) return known->value;
    if (!vg_array_fetch(ctx, "trace", &array)) return NULL;
    vg_scope scope = vg_scope_begin(ctx);
    value = known->name ? vg_add_value(self->program, known->name, VG_VALUE_PARAMETER)
                        : add_constant(self->program, tensor);
    if (known->name) vg_set_constant(value, tensor);
    vg_scope_end(scope);
    if (value) value->dtype = vg_is_quantized(array.dtype) ? dtype : array.dtype;
    remember(self, tensor, value);
    return value;
}

// ---- The observer ----

static void begin_op(vg_op_observer *observer, vg_op *op, const vg_tensor *inputs) {
    vg_tracer *self = (vg_tracer *)observer;
    // A convolution of constants may be waiting for an epilogue, which must not be this op.
    vg_store_pending(self->ctx);
    for (int i = 0; i < op->count && vg_ok(self->ctx); i++) {
        if (!vg_array_present(&op->in[i])) continue;
        op->notes[i] = value_of(self, inputs[i], op->in[0].dtype == VG_F64 ? VG_F64 : VG_F32);
        op->sources[i] = NULL;
        vg_array *blank = stood_for(self, &op->in[i]) ? VG_LIST_ADD(self->ctx, &self->blanks, vg_array) : NULL;
        if (!blank) continue;
        op->in[i] = *blank = deferred(self->ctx, &op->in[i], give_zeros);
        op->is_dry = true;
    }
}

static vg_tensor finish_op(vg_op_observer *observer, const vg_op *op, vg_array output) {
    vg_tracer *self = (vg_tracer *)observer;
    vg_context *ctx = self->ctx;
    vg_translation translation = {self->program, op, .dtype = output.dtype, .shape = output.shape};
    for (int i = 0; i < op->count; i++) translation.in[i] = op->notes[i];
    vg_value *value = vg_ok(ctx) ? vg_translate(&translation) : NULL;
    if (value) value->dtype = output.dtype, value->shape = output.shape;
    if (op->is_dry) {
        vg_array_drop(ctx, &output);
        return make_placeholder(ctx, value);
    }
    vg_tensor result = vg_tensor_adopt(ctx, output, NULL);
    remember(self, result, value);
    return result;
}

static vg_tensor merge_adapter(vg_op_observer *observer, vg_tensor weight) {
    vg_tracer *self = (vg_tracer *)observer;
    vg_context *ctx = self->ctx;
    const record *known = vg_ok(ctx) ? record_of(self, weight) : NULL;
    if (known && !vg_is_none(known->merged)) return known->merged;
    vg_tensor *merged = known ? VG_LIST_ADD(ctx, &self->merged, vg_tensor) : NULL;
    if (!merged) return vg_failed_tensor(ctx);
    const char *name = known->name;
    ctx->tape.observer = NULL;
    *merged = vg_keep(vg_effective_weight(weight));
    ctx->tape.observer = observer;
    record *added = vg_is_valid(*merged) ? record_of(self, *merged) : NULL;
    if (!added) return vg_failed_tensor(ctx);
    added->name = name;
    return VG_LIST_ITEM(self->records, record, weight.slot)->merged = *merged;
}

void vg_tracer_begin(vg_tracer *tracer, vg_context *ctx, const vg_traced_function *function) {
    *tracer = (vg_tracer){{begin_op, finish_op, merge_adapter}, ctx, .function = function};
    for (int kernel = 0; kernel < VG_KERNEL_COUNT; kernel++)
        tracer->rules[kernel] = (vg_fusion_rule){(vg_kernel)kernel, "blank", reads_a_blank, give_blanks};
    for (int64_t i = 0; i < function->parameters.count; i++) {
        record *known = record_of(tracer, function->parameters.items[i]);
        if (known) known->name = function->names[i];
    }
}

void vg_tracer_end(vg_tracer *tracer) {
    for (int64_t i = 0; i < tracer->merged.count; i++) vg_release(*VG_LIST_ITEM(tracer->merged, vg_tensor, i));
    vg_list_free(tracer->ctx, &tracer->merged);
    vg_list_free(tracer->ctx, &tracer->records);
}

// ---- A run ----

static void name_port(vg_program *program, vg_value *port, const char *kind, int index, int count) {
    char name[32];
    snprintf(name, sizeof name, "%s_%d", kind, index);
    vg_rename_value(program, port, count == 1 ? kind : name);
}

static vg_tensor add_input(vg_program *program, const vg_array *input, int index, int count) {
    vg_value *value = vg_array_present(input) ? vg_add_value(program, NULL, VG_VALUE_INPUT) : NULL;
    if (!value) return VG_NONE;
    name_port(program, value, "input", index, count);
    value->dtype = input->dtype;
    value->shape = input->shape;
    program->inputs[program->input_count++] = value;
    return make_placeholder(program->ctx, value);
}

static void add_output(vg_tracer *self, vg_tensor tensor) {
    vg_program *program = self->program;
    if (!vg_use(self->ctx, tensor, "trace", "an output")) return;
    vg_value *value = value_of(self, tensor, VG_F32), *port = value;
    // Each output needs a name of its own.
    if (value && (value->role != VG_VALUE_RESULT || value->is_output))
        port = VG_EMIT(program, "Identity", value);
    if (!port) return;
    name_port(program, port, "output", program->output_count, self->function->output_count);
    port->is_output = true;
    port->dtype = value->dtype;
    port->shape = vg_shape_of(tensor);
    program->outputs[program->output_count++] = port;
}

// With this set, an imported module inside the function caches nothing, and so shows all of its ops.
static void ignore_use(vg_tensor tensor, const vg_slot *slot) {
    (void)tensor, (void)slot;
}

static void run_observed(vg_tracer *self, const vg_tensor *inputs, vg_tensor *outputs) {
    vg_context *ctx = self->ctx;
    const vg_rng rng = ctx->rng;
    const vg_fusion_rule *rules = ctx->fusion_rules;
    void (*on_use)(vg_tensor, const vg_slot *) = ctx->tape.on_use;
    bool verify = ctx->verify, profiling = ctx->profiling, replaying = ctx->replaying;
    ctx->rng.position = UINT64_MAX / 2; // which neither a draw nor a new seed leaves as it is
    ctx->fusion_rules = self->rules;
    ctx->tape.on_use = ignore_use;
    ctx->verify = ctx->profiling = false;
    ctx->replaying = true;
    ctx->tape.observer = &self->observer;
    self->function->run(self->function->state, inputs, outputs);
    ctx->tape.observer = NULL;
    if (ctx->rng.position != UINT64_MAX / 2)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "the module draws random numbers in evaluation, of which a file would keep one draw; make them "
                "an input");
    ctx->rng = rng;
    ctx->fusion_rules = rules;
    ctx->tape.on_use = on_use;
    ctx->verify = verify, ctx->profiling = profiling, ctx->replaying = replaying;
}

vg_program *vg_trace_once(vg_tracer *tracer, const vg_array *inputs, int count) {
    vg_context *ctx = tracer->ctx;
    int output_count = tracer->function->output_count;
    vg_program *program = tracer->program = vg_program_create(ctx);
    vg_tensor *tensors = vg_program_take(program, count + output_count, sizeof(vg_tensor));
    vg_value **ports = vg_program_take(program, count + output_count, sizeof(vg_value *));
    if (!tensors || !ports) {
        vg_program_destroy(program);
        return NULL;
    }
    program->inputs = ports;
    program->outputs = ports + count;
    tracer->first_version = ctx->versions + 1;
    for (int64_t i = 0; i < tracer->records.count; i++) VG_LIST_ITEM(tracer->records, record, i)->value = NULL;

    vg_scope scope = vg_no_grad_begin(ctx);
    for (int i = 0; i < count; i++) tensors[i] = add_input(program, &inputs[i], i, count);
    if (vg_ok(ctx)) run_observed(tracer, tensors, tensors + count);
    for (int i = 0; i < output_count; i++) add_output(tracer, tensors[count + i]);
    vg_scope_end(scope);

    for (int64_t i = 0; i < tracer->blanks.count; i++)
        vg_array_drop(ctx, VG_LIST_ITEM(tracer->blanks, vg_array, i));
    vg_list_free(ctx, &tracer->blanks);
    vg_program_tidy(program);
    if (vg_ok(ctx)) return program;
    vg_program_destroy(program);
    return NULL;
}

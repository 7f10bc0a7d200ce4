// The interpreter.
//
// Exporters leave much arithmetic on shapes in a graph, and whole tensors that follow from shapes alone, such
// as a grid of coordinates or a mask for attention. Such values are *static*: the next run with inputs of the
// same shapes gives them again. Those that the other instructions read are cached, so that run skips every
// static instruction, and never waits for a GPU to learn a size. Caching stops for good if a size ever turns
// out to depend on the inputs' values.
//
// Each value is released after its last reader, so inference holds no more than a network written by hand.
#include "program/run.h"

#include <inttypes.h>

#include "core/arithmetic.h"
#include "program/operators.h"
#include "voxgrad/autograd.h"

typedef struct input_key {
    vg_shape shape;
    vg_dtype dtype;
} input_key;

typedef struct vg_run_state {
    bool has_batch_of_one; // every input and output declares that
    bool keeps_samples_apart;
    bool sizes_follow_values;
    int cached_outputs; // how many the cached run computed; 0 if there is none
    input_key cached_inputs[];
} vg_run_state;

// ---- Before the first run ----

static bool has_static_operands(const vg_instruction *instruction) {
    for (int i = 0; i < instruction->input_count; i++)
        if (instruction->inputs[i] && !instruction->inputs[i]->is_static) return false;
    return true;
}

static bool keeps_samples_apart(const vg_instruction *instruction) {
    const vg_operator *op = instruction->op;
    if (instruction->is_static) return !(op->flags & VG_OP_READS_SHAPE);
    return op->keeps_samples_apart ? op->keeps_samples_apart(instruction) : op->flags & VG_OP_PER_SAMPLE;
}

// An exporter may declare an output's sizes as open although the inputs' are fixed.
static bool have_batch_of_one(vg_value *const *values, int count, bool are_outputs) {
    for (int i = 0; i < count; i++) {
        const vg_shape *shape = &values[i]->shape;
        if (are_outputs ? shape->rank < 1 || (shape->dims[0] != 1 && shape->dims[0] >= 0)
                        : shape->rank < 2 || shape->dims[0] != 1)
            return false;
    }
    return count > 0;
}

// Broadcasting aligns the last axes, so between tensors of two ranks it would move the batch to another axis.
// Returns false if the instruction may do that, and passes on the knowledge of where the rank has fallen.
static bool aligns_batches(const vg_instruction *instruction) {
    int flattened = 0, varying = 0;
    for (int i = 0; i < instruction->input_count; i++) {
        const vg_value *input = instruction->inputs[i];
        if (!input || input->is_static || input->role == VG_VALUE_PARAMETER) continue;
        varying++;
        flattened += input->is_flattened;
    }
    bool flattens = vg_is_op(instruction, "Flatten") || !vg_int_attribute(instruction, "keepdims", 1);
    for (int i = 0; i < instruction->output_count; i++)
        if (instruction->outputs[i]) instruction->outputs[i]->is_flattened = flattened || flattens;
    return flattened == 0 || flattened == varying;
}

bool vg_program_prepare(vg_program *program) {
    vg_program_tidy(program);
    vg_run_state *state =
        vg_program_take(program, 1, sizeof *state + (size_t)program->input_count * sizeof(input_key));
    if (!state) return false;
    program->run_state = state;
    state->has_batch_of_one = have_batch_of_one(program->inputs, program->input_count, false) &&
                              have_batch_of_one(program->outputs, program->output_count, true);
    state->keeps_samples_apart = true;
    for (int i = 1; i < program->input_count; i++)
        state->keeps_samples_apart &= program->inputs[i]->shape.rank == program->inputs[0]->shape.rank;
    bool needs_whole_batch = false;
    for (vg_value *value = program->values; value; value = value->next)
        value->is_static = vg_is_constant(value);
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next) {
        at->is_static = at->op->flags & VG_OP_READS_SHAPE ||
                        (has_static_operands(at) && !(at->op->flags & VG_OP_HEEDS_MODE));
        for (int i = 0; i < at->output_count; i++)
            if (at->outputs[i]) at->outputs[i]->is_static = at->is_static;
        state->keeps_samples_apart &= aligns_batches(at) && keeps_samples_apart(at);
        needs_whole_batch |= vg_int_attribute(at, "training_mode", 0) != 0; // a batch norm's statistics do
        vg_blame_instruction(at);
    }
    for (int i = 0; i < program->output_count; i++)
        state->keeps_samples_apart &= !program->outputs[i]->is_static;
    state->has_batch_of_one &= state->keeps_samples_apart || !needs_whole_batch;
    return vg_ok(program->ctx);
}

bool vg_takes_any_batch(const vg_program *program) {
    return program->run_state->has_batch_of_one;
}

bool vg_runs_whole_batches(const vg_program *program) {
    return program->run_state->has_batch_of_one && program->run_state->keeps_samples_apart;
}

// ---- One instruction ----

static void execute(vg_execution *run, vg_instruction *instruction) {
    vg_context *ctx = run->ctx;
    run->instruction = instruction;
    vg_scope scope = vg_scope_begin(ctx);
    vg_give_result(run, 0, vg_apply_operator(run));
    vg_scope_end(scope);
    // The results were kept, to outlive that scope. Now they join the one around it.
    for (int i = 0; i < instruction->output_count; i++) {
        const vg_value *output = instruction->outputs[i];
        if (output && vg_is_valid(output->live)) vg_tensor_set_owner(output->live, ctx->tensors.depth);
    }
    vg_blame_instruction(instruction);
}

vg_tensor vg_evaluate_constant(vg_instruction *instruction) {
    vg_value *result = instruction->outputs[0];
    result->readers = 1;
    execute(&(vg_execution){instruction->program->ctx, .single = VG_F32, .twice = VG_F64}, instruction);
    vg_tensor tensor = result->live;
    result->live = VG_NONE;
    return tensor;
}

// ---- The cache ----

static void forget(vg_tensor *tensor) {
    if (vg_is_valid(*tensor)) vg_tensor_destroy(*tensor);
    *tensor = VG_NONE;
}

void vg_forget_static_values(vg_program *program) {
    for (vg_value *value = program->values; value; value = value->next) forget(&value->cached);
    for (vg_instruction *at = program->first; at; at = at->next) forget(&at->memo);
    if (program->run_state) program->run_state->cached_outputs = 0;
}

// Returns whether the cache holds this very run. Otherwise it is emptied, and ready to.
static bool look_up(vg_program *program, const vg_tensor *inputs, int output_count) {
    vg_run_state *state = program->run_state;
    bool same = state->cached_outputs == output_count;
    for (int i = 0; i < program->input_count; i++) {
        input_key key = {vg_shape_of(inputs[i]), vg_dtype_of(inputs[i])}, *old = &state->cached_inputs[i];
        same &= key.dtype == old->dtype && vg_shape_equal(key.shape, old->shape);
        *old = key;
    }
    if (!same) vg_forget_static_values(program);
    return same;
}

// ---- One pass ----

static bool is_memoized(const vg_instruction *instruction, int index) {
    return index == 1 && instruction->op->flags & VG_OP_MEMOIZES && instruction->inputs[1]->is_static;
}

static void count_readers(vg_program *program, int output_count, bool is_cached) {
    for (vg_value *value = program->values; value; value = value->next) {
        value->readers = 0;
        value->is_kept = false;
        value->live = is_cached ? value->cached : VG_NONE;
    }
    for (int i = 0; i < output_count; i++) {
        program->outputs[i]->readers++;
        program->outputs[i]->is_kept = true;
    }
    for (vg_instruction *at = program->last; at; at = at->previous) {
        at->is_needed = false;
        for (int i = 0; i < at->output_count && !(is_cached && at->is_static); i++)
            at->is_needed |= at->outputs[i] && at->outputs[i]->readers > 0;
        for (int i = 0; i < at->input_count && at->is_needed; i++) {
            if (!at->inputs[i]) continue;
            at->inputs[i]->readers++;
            at->inputs[i]->is_kept |= !at->is_static && !is_memoized(at, i);
        }
    }
}

static void after_instruction(const vg_execution *run, const vg_instruction *instruction, bool is_cached) {
    for (int i = 0; i < instruction->output_count && run->caches && instruction->is_static; i++) {
        vg_value *output = instruction->outputs[i];
        if (output && output->is_kept) output->cached = vg_keep(vg_detach(output->live));
    }
    for (int i = 0; i < instruction->input_count; i++) {
        vg_value *input = instruction->inputs[i];
        if (input && --input->readers == 0 && input->role == VG_VALUE_RESULT &&
            !(is_cached && input->is_static))
            vg_release(input->live);
    }
}

// A file's types are fixed, but a module can be cast. The first input of each type says what has become of it.
static void take_inputs(vg_execution *run, const vg_program *program, const vg_tensor *inputs) {
    for (int i = program->input_count - 1; i >= 0; i--) {
        vg_value *input = program->inputs[i];
        vg_dtype given = vg_dtype_of(inputs[i]);
        if (input->dtype == VG_F32) run->single = given;
        if (input->dtype == VG_F64) run->twice = given;
        input->live =
            vg_is_floating(given) || given == input->dtype ? inputs[i] : vg_cast(inputs[i], input->dtype);
    }
}

static void run_once(vg_program *program, const vg_tensor *inputs, vg_tensor *outputs, int output_count,
                     bool training) {
    vg_context *ctx = program->ctx;
    vg_run_state *state = program->run_state;
    // A checkpoint or the gradient checker runs the program again later, and expects the very same ops then.
    bool caches = !state->sizes_follow_values && !ctx->tape.pass && !ctx->tape.on_use;
    bool is_cached = caches && look_up(program, inputs, output_count);
    vg_execution run = {ctx, .single = VG_F32, .twice = VG_F64, .training = training, .caches = caches};
    count_readers(program, output_count, is_cached);
    take_inputs(&run, program, inputs);
    for (vg_instruction *at = program->first; at && vg_ok(ctx); at = at->next) {
        if (!at->is_needed) continue;
        execute(&run, at);
        if (vg_ok(ctx)) after_instruction(&run, at, is_cached);
    }
    for (int i = 0; i < output_count; i++) {
        const vg_value *output = program->outputs[i];
        vg_tensor tensor = vg_ok(ctx) ? vg_tensor_of_value(&run, output) : vg_failed_tensor(ctx);
        bool is_ours = output->role == VG_VALUE_RESULT && !output->is_static;
        outputs[i] = is_ours ? tensor : vg_reshape(tensor, vg_shape_of(tensor));
    }
    state->sizes_follow_values |= run.has_read_values;
    if (caches) state->cached_outputs = vg_ok(ctx) && !run.has_read_values ? output_count : 0;
}

// ---- A batch ----

static bool check_input(const vg_program *program, const vg_value *input, vg_tensor given, int64_t batch) {
    vg_shape shape = vg_shape_of(given), wanted = input->shape;
    vg_dtype dtype = vg_dtype_of(given);
    if (vg_is_floating(dtype) != vg_is_floating(input->dtype) || vg_is_quantized(dtype))
        return vg_fail(program->ctx, VG_ERROR_ARGUMENT,
                       "forward: input \"%s\" must be %s, but is %s; see vg_cast", input->name,
                       vg_dtype_name(input->dtype), vg_dtype_name(dtype));
    if (wanted.rank < 0) return true;
    if (batch != 1) wanted.dims[0] = batch;
    bool fits = shape.rank == wanted.rank, fits_but_for_size = fits;
    for (int axis = 0; axis < shape.rank && fits_but_for_size; axis++) {
        bool equal = wanted.dims[axis] < 0 || wanted.dims[axis] == shape.dims[axis];
        fits &= equal;
        fits_but_for_size &= equal || axis >= 2;
    }
    if (fits || (fits_but_for_size && program->any_size)) return true;
    return vg_fail(
        program->ctx, VG_ERROR_SHAPE, "forward: the model declares input \"%s\" as %s, but it is %s%s",
        input->name, vg_show_shape(&wanted).text, vg_show_shape(&shape).text,
        fits_but_for_size ? "; export it with dynamic sizes or, if it is fully convolutional, load it "
                            "with any_size"
                          : "");
}

// An exporter has written the batch of 1 into the graph's reshapes, so only single samples come out right.
static void run_sample_by_sample(vg_program *program, const vg_tensor *inputs, vg_tensor *outputs,
                                 int output_count, bool training, int64_t batch) {
    vg_context *ctx = program->ctx;
    int64_t count = program->input_count + output_count * (batch + 1),
            bytes = count * (int64_t)sizeof(vg_tensor);
    vg_tensor *sample = vg_take_record(ctx, bytes, "forward");
    if (!sample) return;
    vg_tensor *results = sample + program->input_count, *parts = results + output_count;
    for (int64_t n = 0; n < batch && vg_ok(ctx); n++) {
        for (int i = 0; i < program->input_count; i++) sample[i] = vg_slice(inputs[i], 0, n, n + 1, 1);
        if (vg_ok(ctx)) run_once(program, sample, results, output_count, training);
        for (int i = 0; i < output_count; i++) {
            parts[i * batch + n] = results[i];
            if (vg_ok(ctx) && vg_shape_of(results[i]).dims[0] != 1)
                vg_fail(ctx, VG_ERROR_SHAPE,
                        "forward: output \"%s\" has no batch axis, so the model takes one sample only",
                        program->outputs[i]->name);
        }
    }
    for (int i = 0; i < output_count; i++) outputs[i] = vg_cat(ctx, parts + i * batch, batch, 0);
    vg_give_record(ctx, sample, bytes);
}

void vg_program_run(vg_program *program, const vg_tensor *inputs, vg_tensor *outputs, int output_count,
                    bool training) {
    const vg_run_state *state = program->run_state;
    vg_shape first = state->has_batch_of_one ? vg_shape_of(inputs[0]) : VG_SCALAR;
    int64_t batch = first.rank ? vg_max(first.dims[0], 1) : 1;
    for (int i = 0; i < program->input_count; i++)
        if (!check_input(program, program->inputs[i], inputs[i], batch)) return;
    if (batch > 1 && !state->keeps_samples_apart)
        run_sample_by_sample(program, inputs, outputs, output_count, training, batch);
    else
        run_once(program, inputs, outputs, output_count, training);
}

// An input is a mode, and then an ONNX file, a stored program, or the text that tests/program/onnx_files.h
// makes a file of. A change to a file seldom keeps its nested lengths right, so the text is what reaches the
// operators.
#include "nn/onnx/imported.h"
#include "program/onnx/onnx.h"
#include "tests/program/onnx_files.h"
#include "tests/program/operator_examples.h"
#include "tests/robustness/fuzz/harness.h"

enum { TEXT, WHOLE_FILE, STORED, MODES };

// A few numbers in a graph can ask for any amount of work.
enum { MEMORY_LIMIT = 4 << 20, MOST_PORTS = 4, MOST_ELEMENTS = 1 << 10 };

static void add_description(const char *text) {
    add_seed(TEXT, (bytes){(unsigned char *)text, strlen(text)}, NO_BYTES);
}

void prepare(vg_context *ctx) {
    for (int i = 0; i < VG_COUNT_OF(operator_examples); i++) {
        char text[1024];
        snprintf(text, sizeof text, EXAMPLE_START "%s; out y", operator_examples[i].nodes);
        add_description(text);
    }
    add_description(SAMPLE_NETWORK);
    add_description(
        "opset 11; in x f32 1,3,4; w w f32 4,4; ext b f32 4 data 0; q = MatMul x w; k = Add q b;"
        "s = Einsum q k equation'bxd,byd->bxy; p = Softmax s axis:2; v = MatMul p x; a = Div v $1.4142135;"
        "e = Erf a; c = Add e $1; d = Mul v c; y = Mul d $0.5; out y f32 1,3,4");
    write_file("data", bytes_of_text("sixteen bytes..."));
    require(write_onnx("seed.onnx",
                       "in x f32 1,1,2; list w f32 2,1,1; meta a b; c = Conv x w pads=1,0; s = Sigmoid c;"
                       "y = Mul c s; out y f32 1,2,3"));
    add_seed(WHOLE_FILE, bytes_of_file("seed.onnx"), NO_BYTES);

    const vg_file file = {ctx, "seed", "seed.onnx"};
    vg_program *program = vg_import_onnx(&file);
    vg_tensor stored = vg_store_program(&file, program);
    int32_t words[256];
    require(vg_numel(stored) <= VG_COUNT_OF(words) && vg_read(stored, VG_I32, words, vg_numel(stored)));
    add_seed(STORED, (bytes){(unsigned char *)(words + 1), (size_t)words[0]}, NO_BYTES);
    vg_program_destroy(program);
}

// VG_NONE if the declared shape is too large.
static vg_tensor example_for(vg_context *ctx, vg_onnx_port port) {
    int64_t count = 1;
    touch_text(port.name);
    if (port.shape.rank < 0) port.shape = VG_SHAPE(2, 3);
    for (int axis = 0; axis < port.shape.rank; axis++) {
        if (port.shape.dims[axis] < 0 || (axis == 0 && port.shape.dims[0] == 1)) port.shape.dims[axis] = 2;
        count = vg_saturating_mul(count, vg_max(port.shape.dims[axis], 1));
    }
    if (count > MOST_ELEMENTS) return VG_NONE;
    vg_tensor example = vg_full(ctx, port.dtype, port.shape, 1);
    return port.dtype == VG_F32 ? vg_set_requires_grad(example, true) : example;
}

static void run(vg_context *ctx, vg_module *model) {
    vg_tensor inputs[MOST_PORTS], outputs[MOST_PORTS];
    int64_t count = vg_module_input_count(model), wanted = vg_min(vg_module_output_count(model), MOST_PORTS);
    if (count > MOST_PORTS) return;
    for (int64_t i = 0; i < count; i++) inputs[i] = example_for(ctx, vg_onnx_input(model, i));
    // The second pass has no tape, which more operators allow, and the third takes what the second has cached.
    for (int pass = 0; pass < 3; pass++) {
        vg_set_grad_enabled(ctx, pass == 0);
        bool ran = vg_forward_many(model, (vg_tensors){inputs, count}, outputs, wanted);
        require(ran == vg_ok(ctx));
        if (ran && vg_requires_grad(outputs[0])) vg_backward(vg_sum(outputs[0]));
        for (int64_t i = 0; i < wanted && vg_ok(ctx); i++) vg_release(vg_cast(outputs[i], VG_F32));
        vg_clear_error(ctx);
    }
}

// Whatever loads can be stored, and loads again from that.
static void store(vg_context *ctx, const vg_program *program) {
    const vg_file file = {ctx, "store", "input.onnx"};
    vg_tensor stored = vg_store_program(&file, program);
    vg_program *again = vg_restore_program(&file, stored);
    require(again || vg_error(ctx) == VG_ERROR_MEMORY);
    vg_clear_error(ctx);
    vg_program_destroy(again);
}

static void restore(vg_context *ctx, bytes input) {
    int32_t words[1100] = {(int32_t)vg_min((int64_t)input.size, sizeof words - sizeof *words)};
    if (words[0]) memcpy(words + 1, input.data, (size_t)words[0]);
    vg_program *program = vg_restore_program(&(vg_file){ctx, "restore", "input.gguf"},
                                             vg_from_data(ctx, VG_I32, VG_SHAPE(VG_COUNT_OF(words)), words));
    for (vg_value *value = program ? program->values : NULL; value; value = value->next)
        if (value->role == VG_VALUE_PARAMETER && value->uses)
            vg_set_constant(value, vg_full(ctx, VG_F32, value->shape, 1));
    vg_module *model = vg_module_of_program(program);
    vg_clear_error(ctx);
    if (model) run(ctx, model);
}

void try_input(vg_context *ctx, bytes input) {
    unsigned mode = take_byte(&input) % MODES;
    if (mode == TEXT) {
        char text[4200];
        snprintf(text, sizeof text, "%.*s", (int)input.size, input.size ? (const char *)input.data : "");
        require(write_onnx("input.onnx", text));
    } else {
        write_file("input.onnx", input);
    }
    ctx = open_small_context(MEMORY_LIMIT); // of its own, in place of the harness's
    vg_module *model = mode == STORED ? NULL : vg_onnx_load(ctx, "input.onnx", NULL);
    if (mode == STORED) {
        restore(ctx, input);
    } else if (check_outcome(ctx, model)) {
        store(ctx, vg_program_of_module(model));
        run(ctx, model);
    }
    vg_context_destroy(ctx);
}

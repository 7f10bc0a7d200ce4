// What `vg-bench conv` measures, done by oneDNN 3. bench/compare builds and runs it.
// oneDNN picks each pass's algorithm and layouts, and converting to those layouts is not timed.
#include <dnnl.h>
#include <dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/measure.h"
#include "bench/shapes.h"

enum { OPERANDS = 3 }; // every pass reads two tensors and writes one

static void require(dnnl_status_t status, const char *action) {
    if (status == dnnl_success) return;
    fprintf(stderr, "oneDNN could not %s: %s\n", action, dnnl_status2str(status));
    exit(EXIT_FAILURE);
}

// ---- Timing a pass ----

typedef struct pass {
    dnnl_stream_t stream;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t operands[OPERANDS];
} pass;

static bool run_pass(void *work) {
    const pass *self = work;
    require(dnnl_primitive_execute(self->primitive, self->stream, OPERANDS, self->operands), "run a pass");
    require(dnnl_stream_wait(self->stream), "finish a pass");
    return true;
}

static dnnl_memory_t make_operand(dnnl_engine_t engine, const_dnnl_memory_desc_t layout) {
    dnnl_memory_t memory;
    void *bytes;
    require(dnnl_memory_create(&memory, layout, engine, DNNL_MEMORY_ALLOCATE), "allocate a tensor");
    require(dnnl_memory_map_data(memory, &bytes), "map a tensor");
    size_t count = dnnl_memory_desc_get_size(layout) / sizeof(float);
    for (size_t i = 0; i < count; i++) ((float *)bytes)[i] = ((float)(i % 256) - 127.5F) / 128;
    require(dnnl_memory_unmap_data(memory, bytes), "unmap a tensor");
    return memory;
}

static double time_plan(dnnl_engine_t engine, const_dnnl_primitive_desc_t plan, const int roles[OPERANDS]) {
    pass work;
    require(dnnl_stream_create(&work.stream, engine, dnnl_stream_default_flags), "open a stream");
    require(dnnl_primitive_create(&work.primitive, plan), "compile a pass");
    for (int i = 0; i < OPERANDS; i++) {
        const_dnnl_memory_desc_t layout = dnnl_primitive_desc_query_md(plan, dnnl_query_exec_arg_md, roles[i]);
        work.operands[i] = (dnnl_exec_arg_t){roles[i], make_operand(engine, layout)};
    }
    double ms = fastest_ms(KERNEL_EFFORT, run_pass, &work);
    for (int i = 0; i < OPERANDS; i++) dnnl_memory_destroy(work.operands[i].memory);
    dnnl_primitive_destroy(work.primitive);
    dnnl_stream_destroy(work.stream);
    return ms;
}

// ---- Describing a convolution ----

typedef struct problem {
    dnnl_memory_desc_t input, weight, output;
    dnnl_dims_t stride, padding, gaps; // gaps between kernel taps: the dilation less one
} problem;

// A tensor of sizes [leading..., D, H, W] whose layout is left to oneDNN.
static dnnl_memory_desc_t describe_tensor(const int64_t *leading, int leading_count, const int64_t volume[3]) {
    dnnl_dims_t sizes = {0};
    int rank = leading_count + 3;
    for (int i = 0; i < rank; i++) sizes[i] = i < leading_count ? leading[i] : volume[i - leading_count];
    dnnl_memory_desc_t tensor;
    require(dnnl_memory_desc_create_with_tag(&tensor, rank, sizes, dnnl_f32, dnnl_format_tag_any),
            "describe a tensor");
    return tensor;
}

static problem describe_problem(const conv_shape *shape) {
    int64_t groups = shape->groups, in = shape->in_channels, out = shape->out_channels;
    problem conv = {
        .input = describe_tensor((int64_t[]){shape->batch, in}, 2, shape->input),
        .weight = groups == 1
                      ? describe_tensor((int64_t[]){out, in}, 2, shape->kernel)
                      : describe_tensor((int64_t[]){groups, out / groups, in / groups}, 3, shape->kernel),
        .output = describe_tensor((int64_t[]){shape->batch, out}, 2, shape->output),
    };
    for (int axis = 0; axis < 3; axis++) {
        conv.stride[axis] = shape->stride[axis];
        conv.padding[axis] = shape->padding[axis];
        conv.gaps[axis] = shape->dilation[axis] - 1;
    }
    return conv;
}

enum { FORWARD, INPUT_GRAD, WEIGHT_GRAD, PASSES };

static const int ROLES[PASSES][OPERANDS] = {
    [FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
    [INPUT_GRAD] = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
    [WEIGHT_GRAD] = {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS},
};

static void plan_passes(dnnl_engine_t engine, const conv_shape *shape, dnnl_primitive_desc_t plans[PASSES]) {
    problem conv = describe_problem(shape);
    require(dnnl_convolution_forward_primitive_desc_create(
                &plans[FORWARD], engine, dnnl_forward_training, dnnl_convolution_auto, conv.input, conv.weight,
                NULL, conv.output, conv.stride, conv.gaps, conv.padding, conv.padding, NULL),
            "plan the forward pass");
    require(dnnl_convolution_backward_data_primitive_desc_create(
                &plans[INPUT_GRAD], engine, dnnl_convolution_auto, conv.input, conv.weight, conv.output,
                conv.stride, conv.gaps, conv.padding, conv.padding, plans[FORWARD], NULL),
            "plan the input gradient");
    require(dnnl_convolution_backward_weights_primitive_desc_create(
                &plans[WEIGHT_GRAD], engine, dnnl_convolution_auto, conv.input, conv.weight, NULL, conv.output,
                conv.stride, conv.gaps, conv.padding, conv.padding, plans[FORWARD], NULL),
            "plan the weight gradient");
    dnnl_memory_desc_destroy(conv.input);
    dnnl_memory_desc_destroy(conv.weight);
    dnnl_memory_desc_destroy(conv.output);
}

static void time_shape(dnnl_engine_t engine, const conv_shape *shape) {
    dnnl_primitive_desc_t plans[PASSES];
    double ms[PASSES];
    plan_passes(engine, shape, plans);
    for (int i = 0; i < PASSES; i++) {
        ms[i] = time_plan(engine, plans[i], ROLES[i]);
        dnnl_primitive_desc_destroy(plans[i]);
    }
    print_conv_times(shape, ms[FORWARD], ms[INPUT_GRAD], ms[WEIGHT_GRAD]);
}

int main(int argc, char **argv) {
    bool wants_help = argc == 2 && strcmp(argv[1], "--help") == 0;
    if (argc != 2 || wants_help) {
        fprintf(wants_help ? stdout : stderr, "Usage: %s SHAPES_FILE | --version\n", argv[0]);
        return wants_help ? EXIT_SUCCESS : 2;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("%d.%d.%d\n", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
        return EXIT_SUCCESS;
    }
    int count;
    conv_shape *shapes = read_shapes(argv[1], &count);
    if (!shapes) return EXIT_FAILURE;
    dnnl_engine_t engine;
    require(dnnl_engine_create(&engine, dnnl_cpu, 0), "open the CPU");
    for (int i = 0; i < count; i++) time_shape(engine, &shapes[i]);
    dnnl_engine_destroy(engine);
    free(shapes);
    return EXIT_SUCCESS;
}

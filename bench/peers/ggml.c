// ggml's side of the Q4_K comparisons, and the memory's read speed.
//   ggml gemv ROWS COLS BATCH MATRICES  prints ms per matrix in ggml's plain and its repacked layout
//   ggml read                           prints GB/s
//   ggml error [FILE.safetensors]       prints weights, then ggml's and voxgrad's relative RMS error and the
//                                       matrices where ggml's is lower; without a file, on normal values
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "bench/measure.h"
#include "voxgrad/voxgrad.h"

enum { FEWEST_PRODUCTS = 64, STREAMS = 4, HUGE_PAGE = 2 << 20, READ_BYTES = 1 << 30 };

static float *floats_of(vg_tensor tensor) {
    float *values = malloc((size_t)vg_numel(tensor) * sizeof *values);
    vg_read(tensor, VG_F32, values, vg_numel(tensor));
    return values;
}

static void *quantize_with_ggml(const float *values, int64_t rows, int64_t columns) {
    void *blocks = malloc((size_t)vg_q4k_bytes(VG_SHAPE(rows, columns)));
    ggml_quantize_chunk(GGML_TYPE_Q4_K, values, blocks, 0, rows, columns, NULL);
    return blocks;
}

typedef struct products {
    ggml_backend_t cpu;
    struct ggml_cgraph *graph;
} products;

static bool run_products(void *work) {
    const products *run = work;
    return ggml_backend_graph_compute(run->cpu, run->graph) == GGML_STATUS_SUCCESS;
}

// All products form one graph, so that starting it does not count. Infinite if the layout refuses the shape.
static double layout_ms(ggml_backend_t cpu, ggml_backend_buffer_type_t layout, const int64_t size[4],
                        const void *blocks, const float *inputs) {
    int64_t count = size[3] > FEWEST_PRODUCTS ? size[3] : FEWEST_PRODUCTS;
    struct ggml_init_params room = {.mem_size = (size_t)(count + 256) << 12, .no_alloc = true};
    struct ggml_context *weights = ggml_init(room), *results = ggml_init(room);
    for (int64_t i = 0; i < size[3]; i++) ggml_new_tensor_2d(weights, GGML_TYPE_Q4_K, size[1], size[0]);
    ggml_backend_buffer_t storage = ggml_backend_alloc_ctx_tensors_from_buft(weights, layout);
    struct ggml_tensor *first = ggml_get_first_tensor(weights), *weight = first;
    double ms = INFINITY;
    if (first->extra || layout == ggml_backend_cpu_buffer_type()) {
        struct ggml_tensor *input = ggml_new_tensor_2d(results, GGML_TYPE_F32, size[1], size[2]);
        products run = {cpu, ggml_new_graph_custom(results, (size_t)(4 * count), false)};
        for (int64_t i = 0; i < count; i++) {
            if (i < size[3]) ggml_backend_tensor_set(weight, blocks, 0, ggml_nbytes(weight));
            ggml_build_forward_expand(run.graph, ggml_mul_mat(results, weight, input));
            if (!(weight = ggml_get_next_tensor(weights, weight))) weight = first;
        }
        ggml_backend_alloc_ctx_tensors(results, cpu);
        ggml_backend_tensor_set(input, inputs, 0, ggml_nbytes(input));
        ms = fastest_ms(GEMV_EFFORT, run_products, &run) / (double)count;
    }
    ggml_backend_buffer_free(storage);
    return ms;
}

static void time_gemv(vg_context *ctx, char **arguments) {
    int64_t size[4];
    for (int i = 0; i < 4; i++) size[i] = strtoll(arguments[i], NULL, 10);
    void *blocks =
        quantize_with_ggml(floats_of(vg_randn(ctx, VG_F32, VG_SHAPE(size[0], size[1]))), size[0], size[1]);
    float *inputs = floats_of(vg_randn(ctx, VG_F32, VG_SHAPE(size[2], size[1])));
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, vg_thread_count(ctx));
    ggml_backend_dev_get_extra_bufts_t other_layouts =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts");
    double repacked = INFINITY;
    for (ggml_backend_buffer_type_t *layout = other_layouts(ggml_backend_get_device(cpu)); *layout; layout++)
        repacked = fmin(repacked, layout_ms(cpu, *layout, size, blocks, inputs));
    printf("%.4f %.4f\n", layout_ms(cpu, ggml_backend_cpu_buffer_type(), size, blocks, inputs), repacked);
}

// Each thread reads several streams, which keeps more loads in flight than one.
static bool read_all(void *memory) {
    const uint64_t *words = memory;
    int64_t length = READ_BYTES / STREAMS / sizeof *words;
    uint64_t seen = 0;
#pragma omp parallel for reduction(| : seen)
    for (int64_t i = 0; i < length; i++)
        for (int stream = 0; stream < STREAMS; stream++) seen |= words[stream * length + i];
    return seen != 0;
}

static void time_read(void) {
    void *memory = aligned_alloc(HUGE_PAGE, READ_BYTES);
    madvise(memory, READ_BYTES, MADV_HUGEPAGE);
    printf("%.2f\n", 1e-6 * READ_BYTES / fastest_ms(GEMV_EFFORT, read_all, memset(memory, 1, READ_BYTES)));
}

typedef struct errors {
    double weights, squares, theirs, ours, losses;
} errors;

static double squared_distance(vg_tensor quantized, const float *values) {
    float *rounded = floats_of(quantized);
    double sum = 0;
    for (int64_t i = 0, count = vg_numel(quantized); i < count; i++)
        sum += pow((double)rounded[i] - values[i], 2);
    free(rounded);
    return sum;
}

// ggml takes only rows of whole blocks.
static void add_errors(vg_context *ctx, vg_tensor weight, errors *total) {
    vg_shape shape = vg_shape_of(weight);
    int64_t count = vg_numel(weight), columns = shape.rank > 1 && count ? count / shape.dims[0] : 1;
    if (columns % VG_Q4K_BLOCK_VALUES || vg_dtype_of(weight) != VG_F32) return;
    float *values = floats_of(weight);
    void *blocks = quantize_with_ggml(values, shape.dims[0], columns);
    double theirs = squared_distance(vg_q4k_from_blocks(ctx, shape, blocks, vg_q4k_bytes(shape)), values);
    double ours = squared_distance(vg_q4k_quantize(weight), values), squares = 0;
    for (int64_t i = 0; i < count; i++) squares += (double)values[i] * values[i];
    *total = (errors){total->weights + (double)count, total->squares + squares, total->theirs + theirs,
                      total->ours + ours, total->losses + (ours > theirs)};
    free(values);
    free(blocks);
}

static void compare_errors(vg_context *ctx, const char *path) {
    errors total = {0};
    vg_safetensors *file = path ? vg_safetensors_open(ctx, path) : NULL;
    if (!path) add_errors(ctx, vg_randn(ctx, VG_F32, VG_SHAPE(1024, 1024)), &total);
    for (int64_t i = 0; i < vg_safetensors_count(file); i++) {
        vg_scope scope = vg_scope_begin(ctx);
        add_errors(ctx, vg_safetensors_read(file, vg_safetensors_name(file, i)), &total);
        vg_scope_end(scope);
    }
    printf("%.0f %.6f %.6f %.0f\n", total.weights, sqrt(total.theirs / total.squares),
           sqrt(total.ours / total.squares), total.losses);
}

static void stay_quiet(enum ggml_log_level level, const char *text, void *user) {
    (void)user;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int argc, char **argv) {
    vg_context *ctx = vg_context_create(NULL);
    ggml_log_set(stay_quiet, NULL);
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "--version") == 0)
        puts(ggml_version());
    else if (strcmp(command, "gemv") == 0 && argc == 6)
        time_gemv(ctx, argv + 2);
    else if (strcmp(command, "read") == 0)
        time_read();
    else if (strcmp(command, "error") == 0)
        compare_errors(ctx, argv[2]);
    else
        vg_fail(ctx, VG_ERROR_ARGUMENT, "the commands are gemv, read and error");
    if (!vg_ok(ctx)) fprintf(stderr, "ggml: %s\n", vg_error_message(ctx));
    return !vg_ok(ctx);
}

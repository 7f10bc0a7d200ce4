// vg-models: runs the ONNX files of a folder, and compares them with the outputs and gradients stored beside
// them.
#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "voxgrad/voxgrad.h"

enum { EXIT_USAGE = 2, MOST_PORTS = 64, PATH_BYTES = 4400 };

static const char SUFFIX[] = ".onnx";
static const double OUTPUT_TOLERANCE = 1e-4, GRADIENT_TOLERANCE = 5e-3;

static const char HELP[] =
    "Usage: vg-models DIR\n"
    "\n"
    "Runs each NAME.*.onnx in DIR in f32, and compares it with NAME.safetensors. Prints \"pass FILE\" or\n"
    "\"FAIL FILE why\" for each, and exits with 0 only if all pass. The VOXGRAD_* variables apply.\n"
    "\n"
    "The tensors are the inputs in.N, the expected outputs out.N, and any grad.N: the gradient of\n"
    "sum(out.0 ^ 2) / 2 for input N. An output passes within 1e-4 of its largest magnitude, and a gradient\n"
    "within 5e-3 of its L2 norm.\n";

typedef struct key {
    char text[32];
} key;

static key key_of(const char *kind, int64_t index) {
    key name;
    snprintf(name.text, sizeof name.text, "%s.%d", kind, (int)index);
    return name;
}

static double largest_magnitude(vg_tensor x) {
    return vg_numel(x) ? vg_item(vg_amax(vg_abs(x), VG_ALL_AXES, false)) : 0;
}

static double l2_norm(vg_tensor x) {
    return sqrt(vg_item(vg_sum(vg_mul(x, x))));
}

static void compare(vg_safetensors *file, key name, vg_tensor actual, double (*size_of)(vg_tensor),
                    double tolerance) {
    vg_context *ctx = vg_context_of(actual);
    vg_tensor expected = vg_cast(vg_safetensors_read(file, name.text), VG_F64);
    if (!vg_shape_equal(vg_shape_of(actual), vg_shape_of(expected)))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s has another shape", name.text);
    double error = size_of(vg_sub(vg_cast(vg_detach(actual), VG_F64), expected)), size = size_of(expected);
    if (!(error <= tolerance * size))
        vg_fail(ctx, VG_ERROR_VERIFY, "%s is off by %.3g, where %.3g is allowed", name.text, error / size,
                tolerance);
}

static void check_model(vg_context *ctx, vg_module *model, vg_safetensors *file) {
    vg_tensor inputs[MOST_PORTS], outputs[MOST_PORTS];
    int64_t input_count = vg_module_input_count(model), output_count = vg_module_output_count(model);
    if (input_count > MOST_PORTS || output_count > MOST_PORTS)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "it has more than %d inputs or outputs", MOST_PORTS);
    if (vg_safetensors_has(file, key_of("out", output_count).text))
        vg_fail(ctx, VG_ERROR_SHAPE, "it has no output %d", (int)output_count);
    if (!vg_ok(ctx)) return;
    bool has_gradients = false;
    for (int64_t i = 0; i < input_count; i++) {
        inputs[i] = vg_safetensors_read(file, key_of("in", i).text);
        if (vg_dtype_of(inputs[i]) == VG_F64) inputs[i] = vg_cast(inputs[i], VG_F32);
        if (!vg_safetensors_has(file, key_of("grad", i).text)) continue;
        vg_set_requires_grad(inputs[i], true);
        has_gradients = true;
    }
    vg_module_set_training(model, false);
    vg_set_grad_enabled(ctx, has_gradients);
    if (!vg_forward_many(model, (vg_tensors){inputs, input_count}, outputs, output_count)) return;
    for (int64_t i = 0; i < output_count; i++)
        compare(file, key_of("out", i), outputs[i], largest_magnitude, OUTPUT_TOLERANCE);
    if (has_gradients) vg_backward_from(outputs[0], vg_detach(outputs[0]), NULL);
    for (int64_t i = 0; i < input_count; i++)
        if (vg_safetensors_has(file, key_of("grad", i).text))
            compare(file, key_of("grad", i), vg_grad(inputs[i]), l2_norm, GRADIENT_TOLERANCE);
}

// NAME may have dots of its own, and the part after it may be missing.
static vg_safetensors *open_expected(vg_context *ctx, const char *folder, const char *name) {
    int length = (int)(strlen(name) - strlen(SUFFIX));
    for (int i = length - 1; i > 0; i--) {
        if (name[i] != '.') continue;
        length = i;
        break;
    }
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%.*s.safetensors", folder, length, name);
    return vg_safetensors_open(ctx, path);
}

static bool passes(vg_context *ctx, const char *folder, const char *name) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    vg_scope scope = vg_scope_begin(ctx);
    vg_module *model = vg_onnx_load(ctx, path, NULL);
    vg_safetensors *file = open_expected(ctx, folder, name);
    check_model(ctx, model, file);
    vg_safetensors_close(file);
    vg_scope_end(scope);
    vg_module_destroy(model);

    bool passed = vg_ok(ctx);
    char shown[256];
    snprintf(shown, sizeof shown, "%s", name);
    vg_make_printable(shown);
    printf("%s %s%s%s\n", passed ? "pass" : "FAIL", shown, passed ? "" : " ", vg_error_message(ctx));
    fflush(stdout);
    vg_clear_error(ctx);
    return passed;
}

static int is_model(const struct dirent *entry) {
    size_t length = strlen(entry->d_name);
    return length > strlen(SUFFIX) && strcmp(entry->d_name + length - strlen(SUFFIX), SUFFIX) == 0;
}

static bool all_pass(vg_context *ctx, const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_model, alphasort), passed = 0;
    if (count < 0) {
        fprintf(stderr, "vg-models: cannot read \"%s\": %s\n", folder, strerror(errno));
        return false;
    }
    for (int i = 0; i < count; i++) {
        passed += passes(ctx, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    fprintf(stderr, "vg-models: %d of %d files in \"%s\" passed on %s (%s)\n", passed, count, folder,
            vg_device_name(ctx), vg_isa_name(ctx));
    return count > 0 && passed == count;
}

int main(int argc, char **argv) {
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        fputs(HELP, stdout);
        return EXIT_SUCCESS;
    }
    if (argc != 2 || argv[1][0] == '-') {
        fprintf(stderr, "vg-models: the one argument must be a folder\n%s", HELP);
        return EXIT_USAGE;
    }
    vg_context *ctx = vg_context_create(NULL);
    if (!vg_ok(ctx)) fprintf(stderr, "vg-models: %s\n", vg_error_message(ctx));
    bool passed = vg_ok(ctx) && all_pass(ctx, argv[1]);
    vg_context_destroy(ctx);
    return passed && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

#include "tests/ops/cases/case.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static vg_tensor read_optional(vg_safetensors *file, const char *name, int64_t *read_count) {
    if (!vg_safetensors_has(file, name)) return VG_NONE;
    ++*read_count;
    return vg_safetensors_read(file, name);
}

static vg_tensor read_numbered(vg_safetensors *file, const char *stem, int index, int64_t *read_count) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", stem, index);
    return read_optional(file, name, read_count);
}

static vg_tensor in_precision(vg_tensor tensor, vg_dtype dtype) {
    vg_dtype stored = vg_is_none(tensor) ? VG_NO_DTYPE : vg_dtype_of(tensor);
    return stored == VG_F32 || stored == VG_F64 ? vg_cast(tensor, dtype) : tensor;
}

static void load_tensors(op_case *self, vg_safetensors *file, vg_dtype dtype) {
    int64_t read_count = 1;
    self->expected_output = vg_safetensors_read(file, "out");
    self->output_grad = in_precision(read_optional(file, "grad_out", &read_count), dtype);
    for (int index = 0; index < MAX_INPUTS; index++) {
        vg_tensor value = in_precision(read_numbered(file, "in", index, &read_count), dtype);
        if (vg_is_none(value)) break;
        vg_tensor grad = read_numbered(file, "grad", index, &read_count);
        if (!vg_is_none(grad)) {
            if (vg_is_none(self->output_grad))
                vg_fail(self->ctx, VG_ERROR_FORMAT, "the file has grad.%d but no grad_out", index);
            vg_set_requires_grad(value, true);
        }
        self->inputs[self->input_count++] = (case_input){.value = value, .expected_grad = grad};
    }
    if (self->input_count == 0) vg_fail(self->ctx, VG_ERROR_FORMAT, "the file has no in.0");
    if (read_count < vg_safetensors_count(file))
        vg_fail(self->ctx, VG_ERROR_UNSUPPORTED, "there are tensors besides in.N, grad.N, out and grad_out");
}

static void load_attributes(op_case *self, const vg_safetensors *file) {
    const char *name;
    for (int64_t index = 0; vg_ok(self->ctx) && (name = vg_safetensors_metadata_key(file, index)); index++) {
        if (strcmp(name, "op") == 0) continue;
        if (self->attribute_count == MAX_ATTRIBUTES)
            vg_fail(self->ctx, VG_ERROR_UNSUPPORTED, "there are more than %d attributes", MAX_ATTRIBUTES);
        else
            self->attributes[self->attribute_count++] =
                (case_attribute){.name = name, .text = vg_safetensors_metadata(file, name)};
    }
}

bool load_case(op_case *self, vg_context *ctx, vg_safetensors *file, vg_dtype dtype) {
    *self = (op_case){.ctx = ctx};
    load_tensors(self, file, dtype);
    load_attributes(self, file);
    return vg_ok(ctx);
}

void reject_unused(op_case *self) {
    for (int i = 0; i < self->attribute_count; i++) {
        if (self->attributes[i].used) continue;
        vg_clear_error(self->ctx);
        vg_fail(self->ctx, VG_ERROR_UNSUPPORTED, "the op takes no attribute %s", self->attributes[i].name);
    }
    for (int i = 0; i < self->input_count; i++) {
        if (self->inputs[i].used) continue;
        vg_clear_error(self->ctx);
        vg_fail(self->ctx, VG_ERROR_UNSUPPORTED, "the op takes no in.%d", i);
    }
}

vg_tensor input(op_case *self, int index) {
    if (index >= self->input_count) return VG_NONE;
    self->inputs[index].used = true;
    return self->inputs[index].value;
}

static const char *take_attribute(op_case *self, const char *name) {
    for (int i = 0; i < self->attribute_count; i++) {
        if (strcmp(self->attributes[i].name, name) != 0) continue;
        self->attributes[i].used = true;
        return self->attributes[i].text;
    }
    return NULL;
}

// Returns how many comma-separated numbers `text` holds, or 0 if it is malformed or has more than `capacity`.
static int parse_list(const char *text, double *numbers, int capacity) {
    for (int count = 0; count < capacity;) {
        char *end;
        numbers[count++] = strtod(text, &end);
        if (end == text || (*end && *end != ',')) break;
        if (!*end) return count;
        text = end + 1;
    }
    return 0;
}

// INT_MIN is left out, because as an option it would mean VG_ZERO.
static bool is_integer(double number) {
    return number == trunc(number) && fabs(number) <= INT_MAX;
}

static void malformed(op_case *self, const char *name, const char *wanted, const char *text) {
    vg_fail(self->ctx, VG_ERROR_FORMAT, "attribute %s must be %s, but is \"%s\"", name, wanted, text);
}

double real_attribute(op_case *self, const char *name, double fallback) {
    const char *text = take_attribute(self, name);
    double number = fallback;
    if (text && !parse_list(text, &number, 1)) malformed(self, name, "a number", text);
    return number;
}

int integer_attribute(op_case *self, const char *name, int fallback) {
    double number = real_attribute(self, name, fallback);
    if (is_integer(number)) return (int)number;
    malformed(self, name, "a whole number", take_attribute(self, name));
    return fallback;
}

int integer_list(op_case *self, const char *name, int64_t *values, int capacity) {
    const char *text = take_attribute(self, name);
    double numbers[MAX_LIST];
    int count = text ? parse_list(text, numbers, capacity) : 0, whole = 0;
    for (; whole < count && is_integer(numbers[whole]); whole++) values[whole] = (int64_t)numbers[whole];
    if (text && (count == 0 || whole < count)) malformed(self, name, "a short list of whole numbers", text);
    return whole;
}

void triple_option(op_case *self, const char *name, int64_t option[3]) {
    const char *text = take_attribute(self, name);
    if (!text) return;
    double numbers[3];
    int count = parse_list(text, numbers, 3);
    for (int axis = 0; axis < 3; axis++) {
        if ((count == 1 || count == 3) && is_integer(numbers[axis % count]))
            option[axis] = VG_EXACTLY((int64_t)numbers[axis % count]);
        else
            malformed(self, name, "one or three whole numbers", text);
    }
}

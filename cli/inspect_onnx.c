#include "inspect_onnx.h"

#include <inttypes.h>

#include "plan_text.h"

typedef vg_onnx_port (*port_reader)(const vg_module *module, int64_t index);

static void print_port(const char *title, vg_onnx_port port) {
    printf("%-9s %s: %s [", title, printable(port.name).text,
           port.dtype == VG_NO_DTYPE ? "any type" : vg_dtype_name(port.dtype));
    for (int axis = 0; axis < port.shape.rank; axis++) {
        if (axis) printf(",");
        if (port.shape.dims[axis] < 0)
            printf("?");
        else
            printf("%" PRId64, port.shape.dims[axis]);
    }
    printf("%s]\n", port.shape.rank < 0 ? "..." : "");
}

static json_t *port_json(vg_onnx_port port) {
    json_t *shape = port.shape.rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < port.shape.rank; axis++)
        json_array_append_new(shape,
                              port.shape.dims[axis] < 0 ? json_null() : json_integer(port.shape.dims[axis]));
    return json_pack("{s:o, s:o, s:o}", "name", name_json(port.name), "type",
                     name_json(port.dtype == VG_NO_DTYPE ? NULL : vg_dtype_name(port.dtype)), "shape", shape);
}

static json_t *describe_ports(const vg_module *network, const char *title, port_reader read, bool as_text) {
    json_t *ports = json_array();
    for (int64_t i = 0; read(network, i).name; i++) {
        if (as_text) print_port(title, read(network, i));
        json_array_append_new(ports, port_json(read(network, i)));
    }
    return ports;
}

static json_t *describe_operators(const vg_module *network, bool as_text) {
    json_t *counts = json_object();
    const char *name;
    for (int64_t i = 0, nodes; (name = vg_onnx_used_operator(network, i, &nodes)); i++) {
        if (as_text) printf("%-9s %5" PRId64 " %s\n", i ? "" : "operators", nodes, name);
        json_object_set_new(counts, name, json_integer(nodes));
    }
    return counts;
}

json_t *inspect_onnx(vg_context *ctx, const char *path, bool as_text) {
    vg_module *network = vg_onnx_load(ctx, path, NULL);
    bool has_plan = vg_onnx_metadata(network, VG_PLAN_KEY) != NULL;
    vg_plan plan = {0};
    if (has_plan) vg_module_destroy(vg_plan_load(ctx, path, &plan));
    as_text &= vg_ok(ctx);
    if (as_text && has_plan) print_plan(&plan, stdout);
    if (as_text && !has_plan) printf("plan      none, so flags must give its preprocessing\n");
    json_t *inputs = describe_ports(network, "input", vg_onnx_input, as_text);
    json_t *outputs = describe_ports(network, "output", vg_onnx_output, as_text);
    json_t *operators = describe_operators(network, as_text);
    if (as_text) {
        printf("\n");
        vg_module_summary(network, VG_NONE, stdout);
    }
    model_size size = size_of(network);
    return json_pack("{s:s, s:o, s:o, s:o, s:I, s:I, s:o}", "kind", "onnx", "inputs", inputs, "outputs",
                     outputs, "operators", operators, "parameters", (json_int_t)size.parameters, "bytes",
                     (json_int_t)size.bytes, "plan", has_plan ? plan_json(ctx, &plan) : json_null());
}

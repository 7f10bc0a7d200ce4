// Opening the MODEL of a subcommand: a run, a file of weights or an ONNX file.
#ifndef CLI_MODEL_FILE_H
#define CLI_MODEL_FILE_H

#include <jansson.h>

#include "model_flags.h"

// What neither an ONNX file nor a flag has said about a model.
typedef struct assumptions {
    bool orientation, spacing, intensities, output;
} assumptions;

typedef struct opened_model {
    vg_module *module; // NULL on failure
    vg_plan plan;
    file_path path;
    assumptions assumed;
} opened_model;

bool is_onnx(const char *path);

// An ONNX file without a plan needs --axes. For any other model, a flag other than --patch is an error.
opened_model open_model(vg_context *ctx, const char *operand, const model_flags *given);

// The pattern of the layers that are quantized and adapted.
const char *body_of(vg_module *model, const vg_plan *plan);

// A line for each on stderr, and a list of their names.
void print_assumptions(assumptions assumed);
json_t *assumptions_json(assumptions assumed);

// For an ONNX file without a plan, says on stderr how it is going to be fed.
void show_import(const opened_model *model);

#endif

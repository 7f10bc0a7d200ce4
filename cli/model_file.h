// Opening the MODEL of a subcommand: a run, a cross-validation, a file of weights, an ONNX file or a
// results folder of nnU-Net.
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
    bool is_from_flags; // an ONNX file without a plan
    assumptions assumed;
} opened_model;

bool is_onnx(const char *path);

// How many models the operand stands for: the chosen folds of a folder that has folds, and else 1. 0 on
// failure.
int64_t count_models(vg_context *ctx, const char *operand, const model_flags *given);

// The `index`th of those. An ONNX file without a plan needs --axes; for any other model, the flags of its
// preprocessing are an error.
opened_model open_model_at(vg_context *ctx, const char *operand, int64_t index, const model_flags *given);

// In an ensemble, a flag goes to the members that take it. One that none takes goes to all, and is refused.
typedef struct model_kinds {
    bool has_folds, lacks_plan; // true if any member does
} model_kinds;

void note_kind(vg_context *ctx, const char *operand, const model_flags *given, model_kinds *kinds);
model_flags flags_of_member(vg_context *ctx, const char *operand, const model_flags *given, model_kinds kinds);

// As open_model_at, for a subcommand that takes one model. Both fail if the operand stands for several.
void check_one_model(vg_context *ctx, const char *operand, const model_flags *given);
opened_model open_model(vg_context *ctx, const char *operand, const model_flags *given);

// The file that the `index`th model's weights are read from.
file_path weights_of(vg_context *ctx, const char *operand, int64_t index, const model_flags *given);

// The pattern of the layers that are quantized and adapted.
const char *body_of(vg_module *model, const vg_plan *plan);

// A line for each on stderr, and a list of their names.
void print_assumptions(assumptions assumed);
json_t *assumptions_json(assumptions assumed);

// For an ONNX file without a plan, says on stderr how it is going to be fed.
void show_import(const opened_model *model);

#endif

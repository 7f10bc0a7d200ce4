// The network of a configuration. In the present form that is a class and its arguments, under "architecture".
// In the older one, the configuration itself has the same tables under other names, and the rest is fixed.
#include <string.h>

#include "core/arithmetic.h"
#include "nn/models/staged_unet.h"
#include "segment/architecture_json.h"
#include "segment/nnunet/plans.h"

// Where the two forms keep the tables.
typedef struct table_keys {
    const char *kernels, *strides, *encoder, *decoder;
} table_keys;

typedef struct reader {
    const vg_file *file;
    const json_t *arguments;
    int axes;
    vg_unet_architecture literal;
    vg_unet_stage stages[VG_MAX_UNET_STAGES];
} reader;

static const json_t *argument(const reader *self, const char *key) {
    return json_object_get(self->arguments, key);
}

// ---- The tables ----

// One number stands for all stages, or for all axes.
static const json_t *item_of(const json_t *list, int64_t index, int64_t count) {
    if (!json_is_array(list)) return list;
    return (int64_t)json_array_size(list) == count ? json_array_get(list, (size_t)index) : NULL;
}

static int64_t read_number(const reader *self, const char *key, int64_t stage, int64_t count) {
    const json_t *value = item_of(argument(self, key), stage, count);
    if (!json_is_integer(value))
        vg_file_fail(self->file, VG_ERROR_FORMAT, "\"%s\" must be %d whole number(s)", key, (int)count);
    return json_integer_value(value);
}

static void read_triple(const reader *self, const char *key, int64_t stage, int64_t triple[3]) {
    const json_t *sizes = item_of(argument(self, key), stage, self->literal.stage_count);
    triple[0] = 1;
    for (int axis = 0; axis < self->axes; axis++) {
        const json_t *value = item_of(sizes, axis, self->axes);
        if (!json_is_integer(value))
            vg_file_fail(self->file, VG_ERROR_FORMAT, "\"%s\" must have %d whole numbers for each of %d stages",
                         key, self->axes, (int)self->literal.stage_count);
        triple[3 - self->axes + axis] = json_integer_value(value);
    }
}

// The decoder's table starts at the coarsest stage.
static bool read_tables(reader *self, int64_t count, table_keys keys) {
    if (count < 2 || count > VG_MAX_UNET_STAGES)
        return vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                            "its network has %lld stages, but must have 2 to %d", (long long)count,
                            VG_MAX_UNET_STAGES);
    self->literal.stage_count = count;
    for (int64_t i = 0; i < count; i++) {
        vg_unet_stage *stage = &self->stages[i];
        read_triple(self, keys.kernels, i, stage->kernel_size);
        read_triple(self, keys.strides, i, stage->stride);
        stage->encoder_depth = read_number(self, keys.encoder, i, count);
        if (i < count - 1) stage->decoder_depth = read_number(self, keys.decoder, count - 2 - i, count - 1);
    }
    return vg_ok(self->file->ctx);
}

// ---- Classes ----

// The class's own name if it comes from `package`, whose modules do not matter; else the whole path.
static const char *class_in(const char *package, const char *path) {
    return strncmp(path, package, strlen(package)) == 0 ? strrchr(path, '.') + 1 : path;
}

static const char *layer_class(const reader *self, const char *key) {
    return class_in("torch.nn.", vg_json_text(argument(self, key)));
}

static bool refuse_layer(const reader *self, const char *key, const char *known) {
    const json_t *given = argument(self, key);
    return vg_file_fail(self->file, VG_ERROR_UNSUPPORTED, "its %s is %s, but only %s is supported", key,
                        json_is_string(given) ? json_string_value(given) : "none", known);
}

static bool read_network_class(reader *self, const char *name, const char *path) {
    self->literal.residual = strcmp(name, "ResidualEncoderUNet") == 0;
    return self->literal.residual || strcmp(name, "PlainConvUNet") == 0 ||
           vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                        "its network is \"%s\", but only PlainConvUNet and ResidualEncoderUNet are supported",
                        path);
}

static bool is_among(const char *key, const char *const *names) {
    while (*names && strcmp(key, *names) != 0) names++;
    return *names != NULL;
}

// An argument that is not known may change what is computed, unless it is switched off.
static void refuse_others(const reader *self, const json_t *arguments, const char *owner,
                          const char *const *known) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)arguments, key, value) {
        if (!is_among(key, known) && !json_is_null(value) && !json_is_false(value))
            vg_file_fail(self->file, VG_ERROR_UNSUPPORTED, "\"%s\" in its %s is not supported", key, owner);
    }
}

static double read_real(const reader *self, const json_t *arguments, const char *key, double fallback) {
    const json_t *value = json_object_get(arguments, key);
    if (value && !json_is_number(value))
        vg_file_fail(self->file, VG_ERROR_FORMAT, "\"%s\" must be a number", key);
    return value ? json_number_value(value) : fallback;
}

static void read_norm(reader *self) {
    const json_t *arguments = argument(self, "norm_op_kwargs");
    const char *wanted = self->axes == 2 ? "InstanceNorm2d" : "InstanceNorm3d";
    if (strcmp(layer_class(self, "norm_op"), wanted) != 0) refuse_layer(self, "norm_op", wanted);
    if (!json_is_true(json_object_get(arguments, "affine")))
        vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                     "its norm_op_kwargs lack \"affine\": true, which is required");
    refuse_others(self, arguments, "norm_op_kwargs", (const char *[]){"eps", "affine", "momentum", NULL});
    self->literal.eps = read_real(self, arguments, "eps", VG_UNET_EPS);
}

static void read_activation(reader *self) {
    const json_t *arguments = argument(self, "nonlin_kwargs");
    const bool is_leaky = strcmp(layer_class(self, "nonlin"), "LeakyReLU") == 0;
    if (!is_leaky && strcmp(layer_class(self, "nonlin"), "ReLU") != 0)
        refuse_layer(self, "nonlin", "LeakyReLU or ReLU");
    refuse_others(self, arguments, "nonlin_kwargs", (const char *[]){"inplace", "negative_slope", NULL});
    self->literal.negative_slope =
        is_leaky ? read_real(self, arguments, "negative_slope", VG_UNET_NEGATIVE_SLOPE) : 0;
}

// Dropout does nothing in prediction, so it is left out.
static void read_layers(reader *self) {
    const char *conv = self->axes == 2 ? "Conv2d" : "Conv3d";
    const json_t *dropout = argument(self, "dropout_op"), *bias = argument(self, "conv_bias");
    if (strcmp(layer_class(self, "conv_op"), conv) != 0) refuse_layer(self, "conv_op", conv);
    if (dropout && !json_is_null(dropout) &&
        strncmp(layer_class(self, "dropout_op"), "Dropout", strlen("Dropout")) != 0)
        refuse_layer(self, "dropout_op", "PyTorch's Dropout");
    self->literal.no_bias = !json_is_true(bias);
    read_norm(self);
    read_activation(self);
}

// ---- The two forms ----

static bool read_present_form(reader *self, const json_t *architecture) {
    const char *path = vg_json_text(json_object_get(architecture, "network_class_name"));
    if (!read_network_class(self, class_in("dynamic_network_architectures.", path), path)) return false;
    const table_keys keys = {"kernel_sizes", "strides",
                             self->literal.residual ? "n_blocks_per_stage" : "n_conv_per_stage",
                             "n_conv_per_stage_decoder"};
    self->arguments = json_object_get(architecture, "arch_kwargs");
    refuse_others(self, self->arguments, "arch_kwargs",
                  (const char *[]){keys.kernels, keys.strides, keys.encoder, keys.decoder, "n_stages",
                                   "features_per_stage", "conv_op", "conv_bias", "norm_op", "norm_op_kwargs",
                                   "dropout_op", "dropout_op_kwargs", "nonlin", "nonlin_kwargs",
                                   "deep_supervision", NULL});
    read_layers(self);
    if (!read_tables(self, read_number(self, "n_stages", 0, 1), keys)) return false;
    for (int64_t i = 0; i < self->literal.stage_count; i++)
        self->stages[i].width = read_number(self, "features_per_stage", i, self->literal.stage_count);
    return vg_ok(self->file->ctx);
}

static bool read_older_form(reader *self) {
    const table_keys keys = {"conv_kernel_sizes", "pool_op_kernel_sizes", "n_conv_per_stage_encoder",
                             "n_conv_per_stage_decoder"};
    const char *name = json_string_value(argument(self, "UNet_class_name"));
    if (!name)
        return vg_file_fail(self->file, VG_ERROR_FORMAT,
                            "it has neither \"architecture\" nor \"UNet_class_name\"");
    if (!read_network_class(self, name, name) ||
        !read_tables(self, (int64_t)json_array_size(argument(self, keys.encoder)), keys))
        return false;
    const int64_t first = vg_clamp_int(read_number(self, "UNet_base_num_features", 0, 1), 0, INT32_MAX);
    const int64_t most = read_number(self, "unet_max_num_features", 0, 1);
    for (int64_t i = 0; i < self->literal.stage_count; i++) self->stages[i].width = vg_min(first << i, most);
    return vg_ok(self->file->ctx);
}

const vg_unet_architecture *vg_read_nnunet_network(const vg_file *file, const json_t *configuration, int axes) {
    reader self = {file, configuration, axes,
                   .literal = {.eps = VG_UNET_EPS, .negative_slope = VG_UNET_NEGATIVE_SLOPE}};
    self.literal.stages = self.stages;
    const json_t *architecture = json_object_get(configuration, "architecture");
    if (!(architecture ? read_present_form(&self, architecture) : read_older_form(&self))) return NULL;
    return vg_intern_architecture(file->ctx, &self.literal);
}

// Each request that a piece of work makes to the system fails in turn. The work must then report an error or
// give its usual result, give that result when it is tried again, and leave nothing behind.
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "core/ranks/link.h"
#include "io/json/json.h"
#include "tests/io/pytorch_files.h"
#include "tests/nn/replica/threads.h"
#include "tests/program/onnx_files.h"
#include "tests/robustness/faults/injection.h"
#include "tests/support/nnunet_folder.h"
#include "tests/support/scan_folder.h"

typedef struct fixture {
    vg_context *ctx;
    vg_module *model;
    vg_optimizer *optimizer;
    vg_tensor values;
    uint64_t digest; // of what the work has produced
} fixture;

typedef struct workload {
    const char *name;
    void (*prepare)(fixture *self); // with no faults; may be NULL
    void (*work)(fixture *self);
    void (*after_failure)(fixture *self); // checks that nothing has changed; may be NULL
} workload;

static const vg_context_options one_thread = {.device = "cpu", .threads = 1};

static void note_bytes(fixture *self, const void *data, size_t bytes) {
    if (data) self->digest = vg_fingerprint(self->digest, data, bytes);
}

static void note_text(fixture *self, const char *text) {
    note_bytes(self, text, text ? strlen(text) : 0);
}

static void note(fixture *self, vg_tensor tensor) {
    static _Thread_local double values[1 << 12];
    int64_t count = vg_numel(tensor);
    assert_true(count <= COUNT_OF(values));
    if (vg_read(tensor, VG_F64, values, count)) note_bytes(self, values, (size_t)count * sizeof *values);
}

static void note_model(fixture *self, vg_module *model) {
    vg_tensors tensors = vg_module_tensors(model);
    for (int64_t i = 0; i < tensors.count; i++) note(self, tensors.items[i]);
}

static bool has_temporary_file(void) {
    glob_t found;
    bool any = glob(scratch_path(".voxgrad-*").text, 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

// Returns the digest, and in `culprit` the function that failed.
static uint64_t attempt(const workload *load, int64_t nth, const char **culprit) {
    fixture self = {.ctx = vg_context_create(&one_thread)};
    if (load->prepare) load->prepare(&self);
    expect_ok(self.ctx);
    vg_scope scope = vg_scope_begin(self.ctx);
    fail_request(nth);
    load->work(&self);
    *culprit = stop_failing();
    vg_scope_end(scope);
    vg_status status = vg_error(self.ctx);
    if (status != VG_OK) {
        if (!*culprit || (status != VG_ERROR_MEMORY && status != VG_ERROR_IO))
            fail_msg("%s: request %d, %s, gives \"%s\"", load->name, (int)nth, *culprit,
                     vg_error_message(self.ctx));
        vg_clear_error(self.ctx);
        if (load->after_failure) load->after_failure(&self);
        self.digest = 0;
        load->work(&self);
        expect_ok(self.ctx);
    }
    vg_context_destroy(self.ctx);
    return self.digest;
}

static void sweep(void **state) {
    const workload *load = *state;
    const char *culprit;
    uint64_t usual = attempt(load, -1, &culprit);
    int64_t resources = open_resources(), nth = 0;
    // The quick suite takes every request at first, and then thins out.
    for (; nth == 0 || culprit; nth += sweep_size(1 + (int)nth / 30, 1)) {
        if (attempt(load, nth, &culprit) != usual)
            fail_msg("%s: request %d, %s, changes the result", load->name, (int)nth, culprit);
        if (open_resources() != resources || has_temporary_file())
            fail_msg("%s: request %d, %s, leaves something behind", load->name, (int)nth, culprit);
    }
    assert_true(nth > 3 && usual != 0);
    print_message("%d requests\n", (int)nth - 1);
}

static void starting_threads(fixture *self) {
    vg_context *other = vg_context_create(&(vg_context_options){.device = "cpu", .threads = 3});
    note(self, vg_sum(vg_full(other, VG_F32, VG_SHAPE(3), 1)));
    if (!vg_ok(other)) vg_fail(self->ctx, vg_error(other), "%s", vg_error_message(other));
    vg_context_destroy(other);
}

static vg_module *small_unet(vg_context *ctx) {
    vg_seed(ctx, 1);
    return vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 2, .levels = 2});
}

static void building_models(fixture *self) {
    vg_module *unet = small_unet(self->ctx);
    vg_module *resnet = vg_resnet(self->ctx, 1, 2, &(vg_resnet_options){.width = 1, .blocks = {1}});
    vg_module_quantize(unet, "merge", NULL);
    vg_lora_add(unet, "merge", &(vg_lora_options){.rank = 1});
    vg_module_cast(resnet, VG_F64);
    vg_optimizer_destroy(vg_adamw(self->ctx, vg_select_parameters(unet, "head"), 1, 0, NULL));
    vg_lora_merge(unet);
    note_model(self, unet);
    note_model(self, resnet);
    vg_module_destroy(resnet);
    vg_module_destroy(unet);
}

static void two_heads(vg_module *module, const vg_tensor *inputs, vg_tensor *outputs) {
    outputs[0] = vg_forward(vg_module_child(module, "layer"), inputs[0]);
    outputs[1] = vg_linear(outputs[0], vg_parameter(module, "own"), VG_NONE);
}

static void loading_a_module_with_two_outputs(fixture *self) {
    vg_context *ctx = self->ctx;
    test_path path = scratch_path("heads.safetensors");
    vg_scope scope = vg_scope_begin(ctx);
    vg_seed(ctx, 1);
    vg_set_lazy_init(ctx, true);
    vg_module *model = vg_module_create_many(ctx, two_heads, 1, 2, NULL, 0);
    vg_module_add(model, "layer", vg_linear_layer(ctx, 2, 2, NULL));
    vg_module_add_weight(model, "own", vg_randn(ctx, VG_F32, VG_SHAPE(2, 2)), NULL);
    vg_set_lazy_init(ctx, false);
    vg_module_tie(model, "layer.weight", "own");
    vg_tensor x = vg_randn(ctx, VG_F32, VG_SHAPE(2, 2)), outputs[2];
    vg_safetensors_save(ctx, path.text, (const char *[]){"m.old", "m.layer.weight", "m.extra"},
                        (vg_tensors){(vg_tensor[]){x, x, x}, 3}, NULL);
    vg_load_options options = {.prefix = "m.", .rename = (const char *[]){"old", "own", NULL}, .lenient = true};
    vg_module_load(model, path.text, &options);
    vg_lora_add(model, "own", &(vg_lora_options){.rank = 1});
    vg_lora_save(model, path.text, NULL);
    vg_lora_remove(model);
    vg_lora_load(model, path.text, NULL);
    vg_module_set_checkpoint(model, true);
    vg_forward_many(model, (vg_tensors){&x, 1}, outputs, 2);
    vg_backward(vg_sum(outputs[1]));
    note(self, vg_grad(vg_parameter(model, "lora_B_own")));
    vg_scope_end(scope);
    vg_module_destroy(model);
}

static void sharing_weights(fixture *self) {
    vg_context *other = vg_context_create(&one_thread);
    vg_module *source = vg_batch_norm_layer(other, 2, NULL), *model = vg_batch_norm_layer(self->ctx, 2, NULL);
    if (!vg_ok(other)) vg_fail(self->ctx, vg_error(other), "%s", vg_error_message(other));
    vg_module_share(model, source);
    vg_context_destroy(other);
    note_model(self, model);
    vg_module_destroy(model);
}

static void compute_gradients(fixture *self) {
    vg_seed(self->ctx, 2);
    vg_tensor images = vg_randn(self->ctx, VG_F32, VG_SHAPE(1, 1, 2, 2, 4));
    vg_tensor labels = vg_randint(self->ctx, VG_U8, VG_SHAPE(1, 2, 2, 4), 0, 2),
              logits = vg_forward(self->model, images);
    vg_tensor dice = vg_soft_dice_loss(logits, labels, NULL);
    vg_backward(vg_add(dice, vg_cross_entropy(logits, labels, NULL)));
}

static void train_one_step(fixture *self) {
    self->model = small_unet(self->ctx);
    self->optimizer = vg_adamw(self->ctx, vg_parameters(self->model), 0.1, 0.1, NULL);
    vg_schedule_cosine(self->optimizer, 10, NULL);
    compute_gradients(self);
    vg_optimizer_step(self->optimizer);
}

// Tensors that share the parameters' values make the step copy them. Reading them back takes no memory, so an
// error comes from the step: had that changed a parameter or a moment, the second try would end elsewhere.
static void a_training_step(fixture *self) {
    vg_optimizer_clear_grads(self->optimizer);
    compute_gradients(self);
    vg_tensors parameters = vg_parameters(self->model);
    for (int64_t i = 0; i < parameters.count; i++) vg_detach(parameters.items[i]);
    vg_clip_grad_norm(self->ctx, parameters, 1e-3);
    vg_optimizer_step(self->optimizer);
    note_model(self, self->model);
}

static void write_old_files(fixture *self) {
    train_one_step(self);
    vg_training_save(self->model, self->optimizer, 1, scratch_path("old.safetensors").text, NULL);
    vg_training_save(self->model, self->optimizer, 1, scratch_path("run.safetensors").text, NULL);
}

static void saving_a_checkpoint(fixture *self) {
    test_path path = scratch_path("run.safetensors");
    char text[16] = "";
    bool saved = vg_training_save(self->model, self->optimizer, 2, path.text,
                                  &(vg_save_options){.metadata = (const char *[]){"key", "value", NULL}});
    stop_failing();
    assert_int_equal(saved, !same_files(path.text, scratch_path("old.safetensors").text));
    vg_read_metadata(self->ctx, path.text, "key", text, sizeof text);
    note_text(self, text);
    self->digest += (uint64_t)vg_training_load(self->model, self->optimizer, path.text, NULL);
}

static void move_on_from_a_checkpoint(fixture *self) {
    write_old_files(self);
    compute_gradients(self);
    vg_optimizer_step(self->optimizer);
    vg_training_save(self->model, self->optimizer, 0, scratch_path("before.safetensors").text, NULL);
}

static void loading_a_checkpoint(fixture *self) {
    int64_t steps = vg_training_load(self->model, self->optimizer, scratch_path("old.safetensors").text, NULL);
    note_bytes(self, &steps, sizeof steps);
    note_model(self, self->model);
}

static void the_run_is_as_before(fixture *self) {
    test_path after = scratch_path("after.safetensors");
    assert_true(vg_training_save(self->model, self->optimizer, 0, after.text, NULL));
    assert_true(same_files(after.text, scratch_path("before.safetensors").text));
}

static void make_values(fixture *self) {
    self->values = vg_randn(self->ctx, VG_F32, VG_SHAPE(2, 1, 2, 3));
}

static void every_file_format(fixture *self) {
    vg_context *ctx = self->ctx;
    const char *names[] = {"a", "b"};
    vg_tensors pair = {(vg_tensor[]){self->values, vg_q4k_quantize(self->values)}, 2};
    vg_nifti_write(self->values, scratch_path("f.nii.gz").text, NULL);
    note(self, vg_nifti_read(ctx, scratch_path("f.nii.gz").text, NULL, NULL));
    vg_npy_write(self->values, scratch_path("f.npy").text);
    note(self, vg_npy_read(ctx, scratch_path("f.npy").text));
    vg_npz_save(ctx, scratch_path("f.npz").text, names, (vg_tensors){pair.items, 1},
                &(vg_npz_options){.compressed = true});
    vg_npz *npz = vg_npz_open(ctx, scratch_path("f.npz").text);
    note(self, vg_npz_read(npz, "a"));
    vg_npz_close(npz);
    vg_gguf_save(ctx, scratch_path("f.gguf").text, names, pair,
                 &(vg_gguf_options){.metadata = (const char *[]){"key", "value", NULL}});
    vg_gguf *gguf = vg_gguf_open(ctx, scratch_path("f.gguf").text);
    note(self, vg_gguf_read(gguf, "b"));
    note_text(self, vg_gguf_metadata(gguf, "key"));
    vg_gguf_close(gguf);
    vg_png_write(vg_zeros(ctx, VG_U8, VG_SHAPE(2, 2)), scratch_path("f.png").text);
}

static void write_detached_headers(fixture *self) {
    static bool is_made;
    make_values(self);
    if (is_made) return;
    make_scan_folder(self->ctx, "detached");
    vg_nifti_write(self->values, in_folder("data.nii.gz").text, NULL);
    write_text("f.nhdr", "NRRD0004\ntype: float\nendian: little\ndimension: 2\nsizes: 2 6\nkinds: list domain\n"
                         "encoding: gzip\nbyte skip: -1\ndata file: data.nii.gz\n");
    write_text(
        "f.mhd",
        "NDims = 1\nDimSize = 2\nElementType = MET_INT\nBinaryData = False\nElementDataFile = data.txt\n");
    write_text("data.txt", "1 2");
    is_made = true;
}

static void nrrd_and_metaimage(fixture *self) {
    const char *const names[] = {"f.nrrd", "f.mha", "f.nhdr", "f.mhd"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (i < 2) vg_image_write(self->values, scratch_path(names[i]).text, NULL, NULL);
        note(self, vg_image_read(self->ctx, (i < 2 ? scratch_path : in_folder)(names[i]).text, NULL, NULL));
    }
}

// The labels are cropped, and so are padded when they are read.
static void a_segmentation_with_names(fixture *self) {
    vg_context *ctx = self->ctx;
    const test_path scan = scratch_path("whole.mha"), labels = scratch_path("box.seg.nrrd");
    vg_image_write(vg_zeros(ctx, VG_F32, VG_SHAPE(2, 2, 2)), scan.text, NULL, NULL);
    vg_image_write(vg_full(ctx, VG_U8, VG_SHAPE(1, 1, 2), 1), labels.text, NULL,
                   &(vg_image_write_options){(const char *[]){NULL, "liver", "cyst"}, .class_count = 3});
    vg_dataset *pair = vg_dataset_open(ctx, scan.text, &(vg_dataset_options){.labels = labels.text});
    note_text(self, vg_dataset_class_name(pair, 2));
    note(self, vg_dataset_read(ctx, pair, 0).labels);
    vg_dataset_destroy(pair);
}

// The views are of each kind that is read in a way of its own: in order, strided, and thinly spread.
static void write_onnx_files(fixture *self) {
    (void)self;
    FILE *data = fopen(scratch_path("model.data").text, "wb");
    assert_true(data && fwrite((float[]){1, 2, 3, 4}, sizeof(float), 4, data) == 4 && fclose(data) == 0);
    assert_true(
        write_onnx(scratch_path("model.onnx").text, SAMPLE_NETWORK
                   "meta author me; ext mix f32 4 model.data; w fc f32 4,4; r = Shape y; n = Gather r %1;"
                   "m = Range %0 n %1; p = Gather y m axis:1; q = Mul p mix; t = MatMul q fc;"
                   "u = Einsum t q equation'abcxd,abcyd->abcxy; v = Softmax u; z = MatMul v t;"
                   "out z f32 1,3,4,4,4"));
}

static void an_imported_model(fixture *self) {
    vg_context *ctx = self->ctx;
    vg_module *first = vg_onnx_load(ctx, scratch_path("model.onnx").text, NULL);
    vg_module_save(first, scratch_path("imported.gguf").text, NULL);
    vg_module_destroy(first);
    vg_module *model = vg_imported_module_load(ctx, scratch_path("imported.gguf").text);
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(2, 1, 4, 4, 4), 0.5), outputs[2];
    if (model && vg_forward_many(model, (vg_tensors){&x, 1}, outputs, 2)) note(self, outputs[1]);
    note_text(self, vg_onnx_metadata(model, "author"));
    vg_module_destroy(model);
}

// It takes only two other batches, which keeps the number of traces small.
static vg_tensor with_computed_sizes(vg_module *module, vg_tensor x) {
    int64_t batch = vg_shape_of(x).dims[0];
    if (batch > 3 || vg_shape_of(x).dims[1] != 2) vg_fail(x.context, VG_ERROR_SHAPE, "another size");
    vg_tensor y = vg_forward(vg_module_child(module, "layer"), x);
    return vg_add(vg_reshape(y, VG_SHAPE(2 * batch)), vg_zeros(x.context, VG_F32, VG_SHAPE(2 * batch)));
}

static void exporting_a_model(fixture *self) {
    vg_context *ctx = self->ctx;
    vg_seed(ctx, 1);
    vg_module *model = vg_module_create(ctx, with_computed_sizes, NULL, 0);
    vg_module_add(model, "layer", vg_linear_layer(ctx, 2, 2, NULL));
    vg_lora_add(model, "*", &(vg_lora_options){.rank = 1});
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, 2), 0.5);
    vg_onnx_save(model, scratch_path("traced.onnx").text, (vg_tensors){&x, 1}, NULL);
    vg_module *imported = vg_onnx_load(ctx, scratch_path("traced.onnx").text, NULL);
    vg_onnx_save(imported, scratch_path("copied.onnx").text, (vg_tensors){0}, NULL);
    if (imported) note(self, vg_forward(imported, vg_full(ctx, VG_F32, VG_SHAPE(3, 2), 0.5)));
    vg_module_destroy(imported);
    vg_module_destroy(model);
}

static void write_pytorch_files(fixture *self) {
    static bool is_made;
    if (is_made) return;
    static const uint8_t storage[2000] = {1, 2, 3, [1999] = 4};
    pickle_bytes pickle = {0};
    assemble(&pickle, PICKLE(VIEW(STORAGE("Byte", "0", "2000"), "0", "2", "1999")));
    write_records(
        self->ctx, scratch_path("thin.pt").text,
        (zip_record[]){{"data.pkl", pickle.data, pickle.size}, {"data/0", storage, sizeof storage}, {0}},
        false);
    free(pickle.data);
    write_pickle(self->ctx, scratch_path("stored.pt").text, SAMPLE_CHECKPOINT, false);
    is_made = write_pickle(self->ctx, scratch_path("deflated.pt").text, SAMPLE_CHECKPOINT, true);
}

static void reading_pytorch_files(fixture *self) {
    const char *names[] = {"thin.pt", "stored.pt", "deflated.pt"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        vg_pytorch *file = vg_pytorch_open(self->ctx, scratch_path(names[i]).text);
        for (int64_t t = vg_pytorch_count(file) - 1; t >= 0; t--) {
            note_text(self, vg_pytorch_name(file, t));
            note(self, vg_pytorch_read(file, vg_pytorch_name(file, t)));
        }
        vg_pytorch_close(file);
    }
}

static void a_model_with_its_plan(fixture *self) {
    vg_plan plan = {.width = 1, .levels = 1};
    vg_survey survey = {9, 1, 2, {1, 1, 1}, {4, 4, 4}, .windows = {{-1, 2, 0.5, 4}}};
    char text[VG_PLAN_BYTES] = "";
    vg_seed(self->ctx, 0);
    vg_plan_complete(self->ctx, &plan, &survey, NULL);
    vg_plan_to_json(self->ctx, &plan, text, sizeof text);
    test_path path = scratch_path("planned.gguf");
    vg_module_save(vg_plan_model(self->ctx, &plan), path.text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
    note_model(self, vg_plan_load(self->ctx, path.text, &plan));
    note_bytes(self, plan.preprocessing.windows, sizeof plan.preprocessing.windows);
}

static void write_an_nnunet_folder(fixture *self) {
    static bool is_made;
    if (!is_made) make_nnunet_folder(self->ctx, "nnunet");
    is_made = true;
}

// Through a file of weights too, whose plan then has stages, names and regions.
static void loading_and_saving_an_nnunet_folder(fixture *self) {
    static char text[VG_MAX_PLAN_BYTES];
    const test_path copy = scratch_path("nnunet-copy"), weights = scratch_path("staged.safetensors");
    vg_plan plan;
    vg_module *model = vg_plan_load(self->ctx, scratch_path("nnunet").text, &plan);
    vg_plan_to_json(self->ctx, &plan, text, sizeof text);
    vg_module_save(model, weights.text,
                   &(vg_save_options){.metadata = (const char *[]){VG_PLAN_KEY, text, NULL}});
    model = vg_plan_load(self->ctx, weights.text, &plan);
    vg_nnunet_save(model, &plan, copy.text, NULL);
    note_model(self, vg_nnunet_load(self->ctx, copy.text, 0, &plan, NULL));
    if (vg_plan_to_json(self->ctx, &plan, text, sizeof text)) note_text(self, text);
}

static void describe_a_folder(fixture *self) {
    static bool is_made;
    if (!is_made) {
        make_scan_folder(self->ctx, "scans");
        write_text("dataset.json", "{\"labels\": {\"0\": \"air\", \"1\": \"liver\", \"2\": \"tumour\"}, "
                                   "\"modality\": {\"0\": \"CT\"}}");
        write_text("folds.csv", "case,fold\nc0,1\nc1,0\nc2,0\nc3,0\nc4,0\nc5,0\nabsent,1\n");
    }
    is_made = true;
    self->model = vg_conv3d_layer(self->ctx, 1, 3, &(vg_conv_layer_options){.kernel_size = {1, 1, 1}});
}

static void split_a_folder(fixture *self) {
    static bool is_made;
    if (is_made) return;
    make_scan_folder(self->ctx, "split");
    write_text("splits_final.json", "[{\"train\": [\"c0\", \"c1\", \"absent\"], \"val\": [\"c1\", \"c2\"]}]");
    is_made = true;
}

static void follow_the_splits(fixture *self) {
    vg_dataset *all = vg_dataset_open(self->ctx, in_folder("").text, NULL),
               *training = vg_dataset_training(all, 0);
    note_text(self, vg_dataset_warning(all));
    note_text(self, vg_dataset_folds_file(training));
    for (int i = 0; i < SCANS; i++) note_text(self, vg_dataset_name(training, i));
}

static void write_tables(fixture *self) {
    static bool is_made;
    if (is_made) return;
    make_scan_folder(self->ctx, "tables");
    write_text("dealt.csv", "case,subject,label\nc0,p,a\nc1,p,b\nc2,q,a\nc3,r,\nc9,r,a\n");
    write_text("given.csv", "case;fold;age\nc0;0;1,5\nc1;1;70\n");
    write_text("predictions.csv", "case,prediction,probability_a,probability_b\nc0,a,0.75,0.25\nc1,b,0,1\n");
    is_made = true;
}

static vg_dataset *note_targets(fixture *self, const vg_dataset *cases, const char *table) {
    vg_dataset *set =
        vg_dataset_with_targets(cases, in_folder(table).text, &(vg_targets_options){.skip_unlabelled = true});
    note_text(self, vg_dataset_warning(set));
    note_text(self, vg_dataset_targets_info(set).target_column);
    for (int64_t i = 0; i < vg_dataset_count(set); i++) {
        note_bytes(self, (double[]){vg_dataset_target(set, i), (double)vg_dataset_fold(set, i)},
                   2 * sizeof(double));
        note_text(self, vg_dataset_subject(set, i));
        note_text(self, vg_dataset_class_name(set, i));
    }
    return set;
}

static void from_tables_to_scores(fixture *self) {
    vg_context *ctx = self->ctx;
    const vg_dataset *scans =
        vg_dataset_open(ctx, in_folder("").text, &(vg_dataset_options){.unlabelled = true});
    note_targets(self, scans, "given.csv");
    const vg_dataset *predicted =
        note_targets(self, vg_dataset_of_predictions(ctx, in_folder("predictions.csv").text), "dealt.csv");
    note(self, vg_dataset_read(ctx, predicted, 0).image);
    const vg_dataset *set = note_targets(self, scans, "dealt.csv");
    vg_plan plan = {
        .channels = 1, .width = 2, .levels = 1, .patch = {DEPTH, HEIGHT, WIDTH}, .batch = 1, .steps = 1};
    vg_plan_take_targets(ctx, &plan, set);
    vg_seed(ctx, 1);
    const vg_scan scan = vg_dataset_read(ctx, set, 0);
    vg_tensor answer = vg_predict_target(vg_plan_model(ctx, &plan), &plan, scan.image, NULL);
    note(self, answer);
    note_bytes(self, &(double){vg_score_targets(vg_reshape(answer, VG_SHAPE(1, 2)), scan.labels).accuracy},
               sizeof(double));
}

static void from_a_folder_to_scores(fixture *self) {
    vg_dataset *all = vg_dataset_open(self->ctx, in_folder("").text, NULL), *one = vg_dataset_held_out(all, 1);
    vg_survey survey = vg_dataset_survey(one);
    note_bytes(self, survey.windows, sizeof survey.windows);
    note_text(self, vg_dataset_warning(all));
    for (int i = 0; i < SCANS; i++) note_text(self, vg_dataset_name(all, i));
    for (int c = 0; c < 3; c++) note_text(self, vg_dataset_class_name(all, c));
    vg_loader *loader = vg_loader_create(
        one, &(vg_loader_options){{2, 2, 2}, 1, .memory_limit = 200, .spill_folder = in_folder("").text});
    note(self, vg_loader_batch(loader, 0).images);
    vg_loader_destroy(loader);
    vg_class_score means[3] = {0};
    vg_evaluate(self->model, one, 3, means, &(vg_predict_options){.patch = {DEPTH, HEIGHT, WIDTH}});
    note_bytes(self, &means[1].dice, sizeof(double));
    vg_tensor mask = vg_dataset_read_mask(self->ctx, one, 0).image;
    note(self, vg_keep_largest_components(mask, NULL));
}

// One model takes the late head of nnU-Net's convention, and the other has a grid of its own.
static void an_ensemble_over_a_folder(fixture *self) {
    vg_context *ctx = self->ctx;
    vg_predictor *predictor = vg_predictor_create(ctx, NULL);
    vg_seed(ctx, 0);
    for (int i = 0; i < 2; i++) {
        const vg_plan plan = {.channels = 1,
                              .classes = 3,
                              .patch = {4, HEIGHT, WIDTH},
                              .preprocessing = {.spacing = {2.5, 1.2, 0.6},
                                                .normalization = VG_NORMALIZE_MASKED_Z_SCORE,
                                                .convention = (vg_convention)i}};
        vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 1, .levels = 1});
        if (!vg_predictor_add(predictor, model, &plan)) vg_module_destroy(model);
    }
    vg_dataset *cases = vg_dataset_of_files(
        ctx, (const char *[]){in_folder("imagesTr/c0.nii.gz").text, in_folder("imagesTr/c1.nii.gz").text}, 2,
        NULL);
    for (int i = 0; i < 2; i++)
        note(self,
             vg_predictor_run_case(predictor, cases, i, &(vg_prediction_options){.read_ahead = true}).mask);
    vg_predictor_destroy(predictor);
}

// Whichever rank and thread the fault hits, all must end, and with an error unless they have the usual result.
static bool train_as_a_rank(vg_context *ctx, const void *nth) {
    vg_module *model = vg_sequential(ctx, (vg_module *[]){vg_batch_norm_layer(ctx, 1, NULL)}, 1);
    vg_tensor x = vg_full(ctx, VG_F32, VG_SHAPE(1, 1), vg_own_rank(ctx)),
              weight = vg_parameter(model, "0.weight");
    vg_ranks_meet(ctx);
    if (vg_own_rank(ctx) == 0) fail_request(*(const int64_t *)nth);
    vg_replica *replica =
        vg_replicate(model, &(vg_replica_options){.share_batch_norm = true, .bucket_bytes = 1});
    vg_replica_backward(replica, vg_sum(vg_mul(vg_forward(model, x), x)), 1);
    double slope = vg_item(vg_grad(weight));
    bool ok =
        vg_ranks_meet(ctx) ? fabs(slope - 0.5) < 1e-4 : strstr(vg_error_message(ctx), "out of memory") != NULL;
    if (!ok) fprintf(stderr, "the slope is %g, and the error \"%s\"\n", slope, vg_error_message(ctx));
    vg_context_destroy(ctx);
    return ok;
}

static void two_ranks(void **state) {
    (void)state;
    int64_t nth = 0;
    for (const char *culprit = ""; culprit; nth++) {
        bool passed = run_on_threads((thread_team){2, .run = train_as_a_rank, &nth});
        culprit = stop_failing();
        if (!passed) fail_msg("request %d, %s", (int)nth, culprit);
    }
    assert_true(nth > 100);
    print_message("%d requests\n", (int)nth - 1);
}

static void parse_with_each_request_failing(vg_context *ctx, const char *text) {
    json_t *expected = json_loads(text, 0, NULL);
    assert_non_null(expected);
    const char *culprit = "";
    for (int64_t nth = 0; culprit; nth++) {
        fail_request(nth);
        json_t *found = vg_parse_json(&(vg_file){ctx, "test", "text"}, "it", text, strlen(text));
        culprit = stop_failing();
        if (!found && culprit)
            expect_error(ctx, VG_ERROR_MEMORY, "out of memory for parsing");
        else if (!json_equal(found, expected))
            fail_msg("request %d changes %s", (int)nth, text);
        json_decref(found);
    }
    json_decref(expected);
}

// At some of these lengths, Jansson's token buffer would grow for a closing quote or for the end of a number.
static void json_tokens_of_any_length_are_parsed_whole_or_not_at_all(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&one_thread);
    int64_t before = open_resources();
    for (int length = 1; length < 2100; length += length < 140 ? 1 : 97) {
        char text[2200];
        snprintf(text, sizeof text, "{\"%0*d\":1}", length, 7);
        parse_with_each_request_failing(ctx, text);
        snprintf(text, sizeof text, "[1.%0*d,2]", length, 7);
        parse_with_each_request_failing(ctx, text);
    }
    assert_int_equal(open_resources(), before);
    vg_context_destroy(ctx);
}

static size_t largest_block;

static void *take_if_small(size_t bytes) {
    if (bytes <= largest_block) return malloc(bytes);
    errno = ENOMEM;
    return NULL;
}

// Jansson's token buffer then cannot double, however often it tries, while the smaller copy of a string
// succeeds.
static void json_parsing_fails_cleanly_when_only_large_blocks_are_refused(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&one_thread);
    char text[4096];
    snprintf(text, sizeof text, "[\"%04000d\"]", 7);
    json_malloc_t take;
    json_free_t give;
    json_get_alloc_funcs(&take, &give);
    for (largest_block = 100; largest_block < 8192; largest_block += 100) {
        json_set_alloc_funcs(take_if_small, free);
        json_t *found = vg_parse_json(&(vg_file){ctx, "test", "text"}, "it", text, strlen(text));
        json_set_alloc_funcs(take, give);
        assert_null(found);
        expect_error(ctx, VG_ERROR_MEMORY, "out of memory for parsing");
    }
    vg_context_destroy(ctx);
}

#define SWEEP(prepare, work, after_failure)     \
    {                                           \
#work, sweep, NULL, NULL, &(workload) { \
#work, prepare, work, after_failure \
        }                                       \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        SWEEP(NULL, starting_threads, NULL),
        SWEEP(NULL, building_models, NULL),
        SWEEP(NULL, sharing_weights, NULL),
        SWEEP(NULL, loading_a_module_with_two_outputs, NULL),
        SWEEP(train_one_step, a_training_step, NULL),
        SWEEP(write_old_files, saving_a_checkpoint, NULL),
        SWEEP(move_on_from_a_checkpoint, loading_a_checkpoint, the_run_is_as_before),
        SWEEP(make_values, every_file_format, NULL),
        SWEEP(write_detached_headers, nrrd_and_metaimage, NULL),
        SWEEP(NULL, a_segmentation_with_names, NULL),
        SWEEP(write_pytorch_files, reading_pytorch_files, NULL),
        SWEEP(write_onnx_files, an_imported_model, NULL),
        SWEEP(NULL, exporting_a_model, NULL),
        SWEEP(NULL, a_model_with_its_plan, NULL),
        SWEEP(write_an_nnunet_folder, loading_and_saving_an_nnunet_folder, NULL),
        SWEEP(describe_a_folder, from_a_folder_to_scores, NULL),
        SWEEP(describe_a_folder, an_ensemble_over_a_folder, NULL),
        SWEEP(split_a_folder, follow_the_splits, NULL),
        SWEEP(write_tables, from_tables_to_scores, NULL),
        cmocka_unit_test(json_tokens_of_any_length_are_parsed_whole_or_not_at_all),
        cmocka_unit_test(json_parsing_fails_cleanly_when_only_large_blocks_are_refused),
        cmocka_unit_test(two_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

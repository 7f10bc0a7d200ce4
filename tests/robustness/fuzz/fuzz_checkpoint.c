// An input is a byte that chooses the optimizer, a plan and a training state. The two texts become the metadata
// of a checkpoint of a tiny U-Net.
#include <stdlib.h>
#include <string.h>

#include "tests/robustness/fuzz/harness.h"

enum { ADAMW, SGD, ADAM, KINDS, MOST_TENSORS = 64 };
static const char state_key[] = "voxgrad.training";
static const vg_plan tiny = {.channels = 1,
                             .classes = 2,
                             .width = 1,
                             .levels = 1,
                             .patch = {2, 2, 2},
                             .batch = 1,
                             .steps = 10,
                             .learning_rate = 0.01,
                             .preprocessing.spacing = {1, 1, 2},
                             .preprocessing.windows[0] = {-100, 200, 50, 20},
                             .augmentation.scaling = 0.1};

// What a checkpoint holds beside its metadata.
static const char *names[MOST_TENSORS];
static vg_tensor tensors[MOST_TENSORS];
static int64_t count;

static vg_optimizer *optimizer_for(vg_context *ctx, vg_module *model, unsigned kind) {
    vg_tensors head = vg_select_parameters(model, "head");
    return kind == SGD ? vg_sgd(ctx, head, 0.1, &(vg_sgd_options){.momentum = 0.9})
                       : (kind == ADAM ? vg_adam : vg_adamw)(ctx, head, 0.1, 0.01, NULL);
}

static bool step(vg_module *model, vg_optimizer *optimizer) {
    vg_tensors parameters = vg_parameters(model);
    for (int64_t i = 0; i < parameters.count; i++) vg_set_grad(parameters.items[i], parameters.items[i]);
    return vg_optimizer_step(optimizer);
}

void prepare(vg_context *ctx) {
    static char plan[VG_PLAN_BYTES], state[VG_PLAN_BYTES];
    vg_module *model = vg_plan_model(ctx, &tiny);
    vg_plan_to_json(ctx, &tiny, plan, sizeof plan);
    for (int kind = 0; kind < KINDS; kind++) {
        vg_optimizer *optimizer = optimizer_for(ctx, model, (unsigned)kind);
        if (kind == ADAMW) vg_schedule_polynomial(optimizer, 9, 0.9, &(vg_decay_options){.warmup_steps = 2});
        if (kind == SGD) vg_schedule_one_cycle(optimizer, 9, NULL);
        step(model, optimizer);
        vg_training_save(model, optimizer, 1, "seed.gguf", NULL);
        require(vg_read_metadata(ctx, "seed.gguf", state_key, state, sizeof state));
        add_seed(kind, bytes_of_text(plan), bytes_of_text(state));
    }
    vg_gguf *file = vg_gguf_open(ctx, "seed.gguf");
    for (; count < MOST_TENSORS && vg_gguf_name(file, count); count++) {
        names[count] = vg_gguf_name(file, count);
        tensors[count] = vg_gguf_read(file, names[count]);
    }
}

// False if the text is not UTF-8, which saving refuses.
static bool save_with(vg_context *ctx, const char *key, bytes value) {
    char *text = strndup((const char *)value.data, value.size);
    bool saved = vg_gguf_save(ctx, "input.gguf", names, (vg_tensors){tensors, count},
                              &(vg_gguf_options){.metadata = (const char *[]){key, text, NULL}});
    free(text);
    return check_outcome(ctx, saved);
}

static void load_plan(vg_context *ctx) {
    vg_plan plan;
    char text[VG_PLAN_BYTES];
    vg_module *model = vg_plan_load(ctx, "input.gguf", &plan);
    if (!check_outcome(ctx, model)) return;
    require(vg_plan_to_json(ctx, &plan, text, sizeof text) && vg_plan_patch_bytes(&plan) > 0);
    vg_module_destroy(model);
}

// A state that loads can be stepped from.
static void resume(vg_context *ctx, unsigned kind) {
    vg_module *model = vg_plan_model(ctx, &tiny);
    vg_optimizer *optimizer = optimizer_for(ctx, model, kind);
    if (check_outcome(ctx, vg_training_load(model, optimizer, "input.gguf", NULL) >= 0))
        require(step(model, optimizer));
    vg_optimizer_destroy(optimizer);
    vg_module_destroy(model);
}

void try_input(vg_context *ctx, bytes input) {
    unsigned kind = take_byte(&input) % KINDS;
    if (save_with(ctx, VG_PLAN_KEY, take_part(&input))) load_plan(ctx);
    if (save_with(ctx, state_key, input)) resume(ctx, kind);
}

#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "patches.h"
#include "program.h"

void train(vg_context *ctx, vg_module *model, const dataset *data, const recipe *plan) {
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), plan->learning_rate, 1e-2, NULL);
    vg_schedule_one_cycle(optimizer, plan->steps, NULL);
    double start = seconds_now(), recent_loss = 0;
    for (int64_t step = 0; step < plan->steps && vg_ok(ctx); step++) {
        vg_scope scope = vg_scope_begin(ctx);
        vg_rng rng = {.seed = (uint64_t)plan->seed, .stream = (uint64_t)step};
        batch examples = draw_batch(ctx, data, &rng, plan->batch, plan->patch);
        vg_tensor logits = vg_forward(model, examples.images);
        vg_tensor loss = vg_add(vg_soft_dice(logits, examples.labels, NULL),
                                vg_cross_entropy(logits, examples.labels, NULL));
        vg_backward(loss);
        vg_optimizer_step(optimizer);
        recent_loss += (vg_item(loss) - recent_loss) / fmin((double)step + 1, 20);
        vg_scope_end(scope);
        if (!isfinite(recent_loss))
            vg_fail(ctx, VG_ERROR_ARGUMENT, "the loss is %g at step %" PRId64 "; try a lower --rate",
                    recent_loss, step + 1);
        else
            show_progress(step + 1, plan->steps, recent_loss, seconds_now() - start);
    }
    vg_optimizer_destroy(optimizer);
}

scores score(vg_context *ctx, vg_module *model, const dataset *data, const int64_t patch[3]) {
    double dice_sums[UINT8_MAX + 1] = {0}, scored[UINT8_MAX + 1] = {0}, classes = 0;
    for (const scan *subject = data->scans; subject < data->scans + data->count; subject++) {
        uint8_t *mask = subject->held_out ? predict(ctx, model, data, subject, patch) : NULL;
        if (!mask) continue;
        double overlap[UINT8_MAX + 1] = {0}, sizes[UINT8_MAX + 1] = {0};
        for (int64_t i = 0; i < volume_of(subject->size); i++) {
            overlap[mask[i]] += mask[i] == subject->labels[i];
            sizes[mask[i]]++;
            sizes[subject->labels[i]]++;
        }
        for (int64_t c = 1; c < data->classes; c++) {
            dice_sums[c] += sizes[c] > 0 ? 2 * overlap[c] / sizes[c] : 0;
            scored[c] += sizes[c] > 0;
        }
        free(mask);
    }
    scores result = {.mean = 0};
    for (int64_t c = 1; c < data->classes; c++) {
        result.dice[c] = scored[c] > 0 ? dice_sums[c] / scored[c] : NAN;
        if (scored[c] > 0) result.mean += (result.dice[c] - result.mean) / ++classes;
    }
    return result;
}

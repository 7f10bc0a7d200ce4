#include "forecast.h"

#include <inttypes.h>
#include <math.h>

#include "launch.h"
#include "plan_text.h"
#include "results.h"

// Beside its steps, a run saves checkpoints, scores held-out patches and at first waits for its scans.
static const double overhead = 1.04;

// Windows overlap by half, each is run once for every mirror image, and a pass without gradients takes about a
// third of the time.
static double scoring_seconds(const training_run *run, const vg_survey *survey, double seconds_per_step) {
    const vg_plan *plan = &run->plan;
    double passes = (double)vg_dataset_count(run->held_out);
    for (int axis = 0; axis < 3; axis++) {
        const double spacing = plan->preprocessing.spacing[axis];
        const double side = survey->extent[axis] / (spacing > 0 ? spacing : survey->spacing[axis]);
        passes *=
            fmax(1, ceil(2 * side / (double)plan->patch[axis] - 1)) * (1 + plan->augmentation.flips[axis]);
    }
    return passes * seconds_per_step / (double)plan->batch / 3;
}

forecast forecast_run(const training_run *run, const vg_survey *survey) {
    const double pace = overhead * time_trial_steps(run);
    return (forecast){pace, scoring_seconds(run, survey, pace), vg_memory_statistics(run->ctx).peak_bytes};
}

void fit_steps_to_time(training_run *run, const forecast *expected, double seconds) {
    const double steps = floor((seconds - expected->scoring_seconds) / expected->seconds_per_step);
    run->plan.steps = steps >= 1 ? (int64_t)fmin(steps, INT32_MAX) : 0;
    vg_ranks_broadcast(run->ctx, &run->plan.steps, sizeof run->plan.steps);
    if (run->plan.steps == 0)
        vg_fail(run->ctx, VG_ERROR_ARGUMENT,
                "--time leaves %.1f s after checking the data, but a step takes %.2g s and the scores at the "
                "end about %.2g s",
                fmax(seconds, 0), expected->seconds_per_step, expected->scoring_seconds);
}

// A plain U-Net has no table in its plan.
static json_t *stages_json(const vg_plan *plan) {
    json_t *stages = json_array();
    for (int64_t i = 0; plan->network == VG_NETWORK_UNET && i < plan->levels; i++)
        json_array_append_new(stages,
                              json_pack("{s:I, s:[i,i,i], s:[i,i,i]}", "width", (json_int_t)plan->width << i,
                                        "kernel_size", 3, 3, 3, "stride", 1 + !!i, 1 + !!i, 1 + !!i));
    for (int64_t i = 0; plan->architecture && i < plan->architecture->stage_count; i++) {
        const vg_unet_stage *stage = &plan->architecture->stages[i];
        const int64_t *kernel = stage->kernel_size, *stride = stage->stride;
        json_array_append_new(stages,
                              json_pack("{s:I, s:[i,i,i], s:[i,i,i]}", "width", (json_int_t)stage->width,
                                        "kernel_size", (int)kernel[0], (int)kernel[1], (int)kernel[2], "stride",
                                        (int)stride[0], (int)stride[1], (int)stride[2]));
    }
    return stages;
}

json_t *report_forecast(const training_run *run, const forecast *expected, bool as_json) {
    const double seconds = (double)run->plan.steps * expected->seconds_per_step + expected->scoring_seconds;
    if (!leads(run->ctx) || !vg_ok(run->ctx)) return NULL;
    if (!as_json) {
        print_plan(&run->plan, stdout);
        print_stages(&run->plan, stdout);
        printf("time      about %.1f minutes, at %.0f ms a step\n", seconds / 60,
               1000 * expected->seconds_per_step);
        printf("memory    %" PRId64 " MiB for a step, and up to %" PRId64 " MiB for preprocessed scans\n",
               (expected->step_bytes >> 20) + 1, run->cache_bytes >> 20);
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:I}", "plan", plan_json(run->ctx, &run->plan), "stages",
                     stages_json(&run->plan), "seconds", number_json(seconds), "seconds_per_step",
                     number_json(expected->seconds_per_step), "step_bytes", (json_int_t)expected->step_bytes);
}

// What a run is going to take, from a few trial steps.
#ifndef CLI_FORECAST_H
#define CLI_FORECAST_H

#include "fit.h"

typedef struct forecast {
    double seconds_per_step;
    double scoring_seconds; // for the held-out cases at the end
    int64_t step_bytes;     // the most that the context has held
} forecast;

// Collective. The weights stay as they are.
forecast forecast_run(const training_run *run, const vg_survey *survey);

// Sets the plan's steps so that the run ends `seconds` from now.
void fit_steps_to_time(training_run *run, const forecast *expected, double seconds);

// Prints the rest of a dry run's plan unless `as_json`, and gives its JSON.
json_t *report_forecast(const training_run *run, const forecast *expected, bool as_json);

#endif

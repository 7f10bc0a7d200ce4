// A plan in words.
#ifndef CLI_PLAN_TEXT_H
#define CLI_PLAN_TEXT_H

#include "program.h"

void print_plan(const vg_plan *plan, FILE *stream);

// The part of it that says what the network must be fed, with the defaults spelled out.
void print_feeding(const vg_plan *plan, FILE *stream);

// A line for each stage, and for each named class and each region, of a plan that was loaded.
void print_stages(const vg_plan *plan, FILE *stream);
void print_classes(const vg_plan *plan, FILE *stream);

// Which of the scan's x, y and z are the model's D, H and W.
static inline const char *axis_order_of(const vg_plan *plan) {
    return *plan->preprocessing.axis_order ? plan->preprocessing.axis_order : "zyx";
}

// Where those x, y and z point, unless scans keep their orientation.
static inline const char *orientation_of(const vg_plan *plan) {
    return *plan->preprocessing.orientation ? plan->preprocessing.orientation : "RAS";
}

// Just the lines on each channel's normalisation.
void print_intensities(const vg_plan *plan, FILE *stream);

// The label that stands for a class in files. One beyond the plan's classes stands for itself.
int label_in(const vg_plan *plan, int64_t class_index);

#endif

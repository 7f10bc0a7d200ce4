#include "model_flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

model_flag_table fold_flag_rows(model_flags *given) {
    return (model_flag_table){
        {{"folds", "K,K...", "which folds of a folder, or \"all\" for nnU-Net's fold_all (each that it has)",
          .text = &given->folds},
         {"checkpoint", "NAME", "for nnU-Net: the file in each fold (checkpoint_final.pth)",
          .text = &given->checkpoint}}};
}

model_flag_table model_flag_rows(model_flags *given, bool with_patch) {
    model_flag_table table = {
        {{"axes", "ORDER", "needed for ONNX: xyz or zyx, as MONAI and nibabel feed it or as SimpleITK does",
          .text = &given->axes},
         {"orientation", "CODE", "for ONNX: turn x, y and z to RAS, LPS, LIA... (as each scan is stored)",
          .text = &given->orientation},
         {"spacing", "DxHxW", "for ONNX: the voxel size in mm, in the order of --axes (each scan's own)",
          .numbers = given->spacing, .most = 3, .above_zero = true},
         {"intensities", "HOW",
          "for ONNX: z-score (the default), nonzero-z-score, min-max, none,\n"
          "                         range:LOW,HIGH (to 0..1) or window:LOW,HIGH,MEAN,DEVIATION",
          .text = &given->intensities},
         {"outputs", "HOW",
          "for ONNX: softmax or sigmoid, the latter for classes that may overlap (by its last layer)",
          .text = &given->outputs}}};
    const model_flag_table for_nnunet = fold_flag_rows(given);
    flag *next = table.rows;
    while (next->name) next++;
    for (const flag *row = for_nnunet.rows; row->name; row++) *next++ = *row;
    if (with_patch)
        *next =
            (flag){"patch", "DxHxW", "voxels along the model's axes (as its file says)", .patch = given->patch};
    return table;
}

// The first three letters at most, in the case that `change` gives.
static void copy_letters(char letters[4], const char *text, int (*change)(int)) {
    memset(letters, 0, 4);
    for (int i = 0; i < 3 && text[i]; i++) letters[i] = (char)change((unsigned char)text[i]);
}

// True if the text has three letters, one from each group.
static bool has_one_of_each(const char *text, const char *first, const char *second, const char *third) {
    return strlen(text) == 3 && strpbrk(text, first) && strpbrk(text, second) && strpbrk(text, third);
}

// True if the text is `name` and then `count` finite numbers with commas between them.
static bool read_list(const char *text, const char *name, double *numbers, int count) {
    if (strncmp(text, name, strlen(name)) != 0) return false;
    text += strlen(name);
    for (int i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtod(text, &end);
        if (end == text || !isfinite(numbers[i]) || *end != (i + 1 < count ? ',' : '\0')) return false;
        text = end + 1;
    }
    return true;
}

// Returns false if the text is malformed.
static bool read_intensities(const char *text, int64_t channels, vg_preprocessing *steps) {
    double numbers[4];
    vg_intensity_window window = {0};
    steps->keep_intensities = strcmp(text, "none") == 0;
    steps->normalization = strcmp(text, "min-max") == 0           ? VG_NORMALIZE_MIN_MAX
                           : strcmp(text, "nonzero-z-score") == 0 ? VG_NORMALIZE_NONZERO_Z_SCORE
                                                                  : VG_NORMALIZE_Z_SCORE;
    if (read_list(text, "range:", numbers, 2))
        window = (vg_intensity_window){numbers[0], numbers[1], numbers[0], numbers[1] - numbers[0]};
    else if (read_list(text, "window:", numbers, 4))
        window = (vg_intensity_window){numbers[0], numbers[1], numbers[2], numbers[3]};
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        steps->windows[c] = c < channels ? window : (vg_intensity_window){0};
    return (window.low < window.high && window.deviation > 0) || steps->keep_intensities ||
           steps->normalization != VG_NORMALIZE_Z_SCORE || strcmp(text, "z-score") == 0;
}

void check_model_flags(const model_flags *given) {
    if (given->outputs && strcmp(given->outputs, "softmax") != 0 && strcmp(given->outputs, "sigmoid") != 0)
        refuse("--outputs", "softmax or sigmoid", given->outputs);
    if (given->axes && !has_one_of_each(given->axes, "xX", "yY", "zZ"))
        refuse("--axes", "xyz, zyx or another order of those letters", given->axes);
    if (given->orientation && !has_one_of_each(given->orientation, "RLrl", "APap", "SIsi"))
        refuse("--orientation", "one letter each of R or L, A or P, and S or I", given->orientation);
    if (given->intensities && !read_intensities(given->intensities, 1, &(vg_preprocessing){0}))
        refuse(
            "--intensities",
            "z-score, nonzero-z-score, min-max, none, range:LOW,HIGH or window:LOW,HIGH,MEAN,DEVIATION, with "
            "LOW below HIGH and a positive DEVIATION",
            given->intensities);
}

const char *preprocessing_flag(const model_flags *given) {
    if (given->axes) return "--axes";
    if (given->orientation) return "--orientation";
    if (given->intensities) return "--intensities";
    if (given->outputs) return "--outputs";
    return given->spacing[0] > 0 ? "--spacing" : NULL;
}

void apply_model_flags(const model_flags *given, vg_plan *plan) {
    vg_preprocessing *steps = &plan->preprocessing;
    if (given->axes) copy_letters(steps->axis_order, given->axes, tolower);
    if (given->orientation) {
        copy_letters(steps->orientation, given->orientation, toupper);
        steps->keep_orientation = false;
    }
    if (given->intensities) read_intensities(given->intensities, plan->channels, steps);
    if (given->spacing[0] > 0) memcpy(steps->spacing, given->spacing, sizeof steps->spacing);
    if (given->patch[0]) memcpy(plan->patch, given->patch, sizeof plan->patch);
}

// nnU-Net's plans.json and dataset.json, to and from a plan.
#ifndef VG_SEGMENT_NNUNET_PLANS_H
#define VG_SEGMENT_NNUNET_PLANS_H

#include "io/json/fields.h"
#include "voxgrad/plan.h"

// ---- Reading ----

// Fills in the channels, the classes, their names and the regions from dataset.json.
bool vg_read_nnunet_dataset(const vg_file *file, json_t *dataset, vg_plan *plan);

// Then the network, the patch and the preprocessing from the configuration of this name in plans.json.
bool vg_read_nnunet_plans(const vg_file *file, const json_t *plans, const char *name, vg_plan *plan);

// The network of a configuration with 2 or 3 `axes`, in either form. It lasts as long as the context; NULL on
// failure.
const vg_unet_architecture *vg_read_nnunet_network(const vg_file *file, const json_t *configuration, int axes);

// Any JSON object as Python writes it, which may have NaN and Infinity in it; those become null. NULL on
// failure.
json_t *vg_read_python_json(const vg_file *file);

// ---- Writing ----

// Fails unless the two files can say all that a checked plan does.
bool vg_check_nnunet_plan(const vg_file *file, const vg_plan *plan);

// These take such a plan. The JSON is NULL if memory ran out.
const char *vg_nnunet_configuration(const vg_plan *plan);
json_t *vg_nnunet_plans_json(const vg_plan *plan);
json_t *vg_nnunet_dataset_json(const vg_plan *plan);

#endif

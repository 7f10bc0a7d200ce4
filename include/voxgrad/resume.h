// Checkpoint files, from which a training run goes on with the same bits as if it had never stopped.
#ifndef VOXGRAD_RESUME_H
#define VOXGRAD_RESUME_H

#include "voxgrad/ema.h"
#include "voxgrad/nn/module.h"
#include "voxgrad/optim.h"

VG_BEGIN_C

// Writes what vg_module_save does, with the optimizer's state, settings and schedule, the context's generator
// and the number of `steps` done. Describe the model in the metadata, as VG_PLAN_KEY does. Call it between
// steps: gradients are not saved. The file is synced and then renamed, so a crash or a failure leaves the
// earlier one whole. Fails if the optimizer has a parameter that is not the model's.
VG_API bool vg_training_save(vg_module *model, const vg_optimizer *optimizer, int64_t steps, const char *path,
                             const vg_save_options *options);

// Restores all of that into a model and an optimizer that were made in the same way, and returns the steps
// done. A failure gives -1 and changes nothing. vg_module_load takes only the weights from such a file. The
// options may not skip, rename or pass over tensors, nor give a prefix.
VG_API int64_t vg_training_load(vg_module *model, vg_optimizer *optimizer, const char *path,
                                const vg_load_options *options);

// vg_training_save with the model's moving average in the same file, unless `ema` is NULL. Fails while the
// averages are applied.
VG_API bool vg_training_save_with_ema(vg_module *model, const vg_optimizer *optimizer, const vg_ema *ema,
                                      int64_t steps, const char *path, const vg_save_options *options);

// vg_training_load that also restores the averages and their settings, unless `ema` is NULL. Fails if the file
// has none.
VG_API int64_t vg_training_load_with_ema(vg_module *model, vg_optimizer *optimizer, vg_ema *ema,
                                         const char *path, const vg_load_options *options);

VG_END_C

#endif

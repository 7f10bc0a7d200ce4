#include "folds.h"

#include "paths.h"

// The path as given comes first: a part may be a link into another set, which has other folds.
file_path training_folder(const char *path, const char *part) {
    file_path named = ends_in(path, part) ? as_path(path) : resolved(path);
    return is_folder(path) && ends_in(named.text, part) ? parent_of(named.text) : as_path(path);
}

vg_dataset *cases_of_fold(vg_context *ctx, const vg_dataset *all, const char *path, int64_t fold) {
    if (!vg_dataset_folds_file(all) && vg_dataset_fold(all, 0) < 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s has no folds of its own; name the training folder, or leave out --fold", path);
    return vg_dataset_held_out(all, fold);
}

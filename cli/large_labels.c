#include "large_labels.h"

#include <stdlib.h>

enum { LABELS = 65536 };

static void note_labels(vg_context *ctx, const char *path, bool *occurs) {
    vg_scope scope = vg_scope_begin(ctx);
    vg_tensor volume = vg_image_read(ctx, path, NULL, NULL);
    const int64_t count = vg_numel(volume);
    float *values = allocate(ctx, count, sizeof *values);
    if (values && vg_read(volume, VG_F32, values, count))
        for (int64_t i = 0; i < count; i++)
            if (values[i] > 0 && values[i] < LABELS - 0.5f) occurs[(int)(values[i] + 0.5f)] = true;
    free(values);
    vg_scope_end(scope);
}

int64_t recover_large_labels(vg_context *ctx, const vg_dataset *pairs, int64_t values[VG_MAX_CLASSES]) {
    const bool is_declared = vg_dataset_label_value(pairs, VG_MAX_CLASSES - 1) != VG_MAX_CLASSES - 1;
    if (vg_error(ctx) != VG_ERROR_FORMAT || is_declared) return 0;
    const file_path message = printable(vg_error_message(ctx));
    vg_clear_error(ctx);
    bool *occurs = allocate(ctx, LABELS, sizeof *occurs);
    for (int64_t i = 0; i < vg_dataset_count(pairs) && occurs && vg_ok(ctx); i++) {
        note_labels(ctx, vg_dataset_image_file(pairs, i, 0), occurs);
        note_labels(ctx, vg_dataset_label_file(pairs, i), occurs);
    }
    int64_t count = 0;
    for (int64_t label = 0; occurs && label < LABELS && count <= VG_MAX_CLASSES; label++)
        if ((label == 0 || occurs[label]) && count++ < VG_MAX_CLASSES) values[count - 1] = label;
    free(occurs);
    if (vg_ok(ctx) && count > 0 && count <= VG_MAX_CLASSES && values[count - 1] >= VG_MAX_CLASSES) return count;
    vg_clear_error(ctx);
    vg_fail(ctx, VG_ERROR_FORMAT, "%s%s", message.text,
            count > VG_MAX_CLASSES ? "; higher labels are taken only if there are at most 256 different ones"
                                   : "");
    return 0;
}

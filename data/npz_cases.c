// Cases that are the rows of two arrays in an npz file.
#include "core/arithmetic.h"
#include "data/dataset.h"
#include "voxgrad/npy.h"

// A case takes far more memory in the list than a row of one byte does in the file.
enum { MOST_CASES = 1 << 21 };

static vg_tensor row_of(vg_context *ctx, const vg_array *array, int64_t index, vg_shape shape) {
    int64_t bytes = vg_shape_numel(&shape) * vg_dtype_size(array->dtype);
    return vg_from_data(ctx, array->dtype, shape, (const char *)vg_array_data(array) + index * bytes);
}

static vg_scan read_row(vg_context *ctx, const vg_dataset *dataset, const json_t *entry) {
    int64_t index = vg_case_number(entry, "index");
    const vg_shape *shape = &dataset->images.shape;
    const int64_t *size = shape->dims + shape->rank - 3;
    vg_scan scan = {.image =
                        row_of(ctx, &dataset->images, index,
                               VG_SHAPE(shape->rank == 5 ? shape->dims[1] : 1, size[0], size[1], size[2]))};
    if (!dataset->unlabelled)
        scan.labels =
            row_of(ctx, &dataset->labels, index, vg_shape_from(dataset->labels.shape.rank > 2 ? 3 : 0, size));
    return scan;
}

static vg_array read_array(vg_context *ctx, vg_npz *file, const char *name) {
    const vg_slot *slot = vg_use(ctx, vg_npz_read(file, name), "dataset_open", name);
    return slot ? vg_array_on_host(ctx, "dataset_open", &slot->array, slot->array.dtype) : (vg_array){0};
}

static bool labels_fit(const vg_shape *labels, const vg_shape *images) {
    const int64_t count = images->dims[0], *size = images->dims + images->rank - 3;
    return vg_shape_equal(*labels, VG_SHAPE(count)) || vg_shape_equal(*labels, VG_SHAPE(count, 1)) ||
           vg_shape_equal(*labels, VG_SHAPE(count, size[0], size[1], size[2])) ||
           vg_shape_equal(*labels, VG_SHAPE(count, 1, size[0], size[1], size[2]));
}

void vg_list_npz(vg_dataset *dataset, const char *path, const vg_dataset_options *options) {
    vg_context *ctx = dataset->ctx;
    vg_npz *file = vg_npz_open(ctx, path);
    dataset->read = read_row;
    dataset->images = read_array(ctx, file, options->images ? options->images : "images");
    if (!dataset->unlabelled)
        dataset->labels = read_array(ctx, file, options->labels ? options->labels : "labels");
    vg_npz_close(file);
    const vg_shape *images = &dataset->images.shape, *labels = &dataset->labels.shape;
    if ((images->rank != 4 && images->rank != 5) || vg_shape_numel(images) == 0)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s: the images must be [N,D,H,W] or [N,C,D,H,W] and not empty, but are %s", path,
                vg_show_shape(images).text);
    else if (images->dims[0] > MOST_CASES)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s: the images are %s, but the limit is %d cases", path,
                vg_show_shape(images).text, MOST_CASES);
    else if (!dataset->unlabelled && !labels_fit(labels, images))
        vg_fail(ctx, VG_ERROR_SHAPE, "%s: the labels must be [N,D,H,W] or [N] for the images %s, but are %s",
                path, vg_show_shape(images).text, vg_show_shape(labels).text);
    vg_dataset_add_numbered(dataset, images->dims[0]);
}

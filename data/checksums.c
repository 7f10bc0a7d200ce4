#include "data/checksums.h"

#include <isa-l/crc.h>
#include <stdatomic.h>

#include "data/dataset.h"

// Each case has an item for its labels, and then one for each of its image files. An item is 0 until it is
// noted, and then 1 more than a CRC-32.
struct vg_checksums {
    int64_t references, bytes;
    _Atomic uint64_t *items; // behind `starts`
    int64_t starts[];        // of each case's items, by its index in the first set
};

static int64_t image_files(const vg_dataset *dataset, int64_t index) {
    return (int64_t)json_array_size(json_object_get(vg_case_at(dataset, index), "images"));
}

vg_checksums *vg_checksums_create(const vg_dataset *dataset) {
    if (!vg_ok(dataset->ctx) || image_files(dataset, 0) == 0) return NULL;
    int64_t count = vg_dataset_count(dataset), items = 0;
    for (int64_t i = 0; i < count; i++) items += 1 + image_files(dataset, i);
    int64_t bytes = (int64_t)sizeof(vg_checksums) + (count + items) * (int64_t)sizeof(int64_t);
    vg_checksums *table = vg_take_record(dataset->ctx, bytes, "dataset");
    if (!table) return NULL;
    *table = (vg_checksums){1, bytes, (_Atomic uint64_t *)(table->starts + count)};
    for (int64_t i = 1; i < count; i++)
        table->starts[i] = table->starts[i - 1] + 1 + image_files(dataset, i - 1);
    return table;
}

void vg_checksums_share(vg_checksums *table) {
    if (table) table->references++;
}

void vg_checksums_drop(vg_context *ctx, vg_checksums *table) {
    if (table && --table->references == 0) vg_give_record(ctx, table, table->bytes);
}

static _Atomic uint64_t *items_of(const vg_dataset *dataset, int64_t index) {
    const vg_checksums *table = dataset->checksums;
    return table->items + table->starts[vg_case_number(vg_case_at(dataset, index), "index")];
}

static uint32_t continued(uint32_t checksum, const void *data, int64_t bytes) {
    return crc32_gzip_refl(checksum, data, (uint64_t)bytes);
}

// The geometry is that of the first image file. Reading has made sure that the others agree with it.
static uint64_t item_for(const vg_scan *scan, int64_t item, int64_t files) {
    if (item == 0 && vg_is_none(scan->labels)) return 1;
    if (item == 0) return 1 + (uint64_t)continued(0, vg_host_data(scan->labels), vg_numel(scan->labels));
    uint32_t checksum = 0;
    if (item == 1) {
        const vg_shape shape = vg_shape_of(scan->image);
        double affine[3][4];
        vg_nifti_affine(&scan->geometry, affine);
        checksum = continued(continued(0, affine, sizeof affine), shape.dims,
                             shape.rank * (int64_t)sizeof *shape.dims);
    }
    const int64_t bytes = vg_storage_bytes(scan->image) / files;
    return 1 +
           (uint64_t)continued(checksum, (const char *)vg_host_data(scan->image) + (item - 1) * bytes, bytes);
}

void vg_note_checksums(const vg_dataset *dataset, int64_t index, const vg_scan *scan) {
    if (!dataset->checksums) return;
    _Atomic uint64_t *items = items_of(dataset, index);
    for (int64_t item = 0, files = image_files(dataset, index); item <= files; item++)
        atomic_store(&items[item], item_for(scan, item, files));
}

bool vg_check_unchanged(vg_context *ctx, const vg_dataset *dataset, int64_t index, const vg_scan *scan) {
    if (!dataset->checksums) return vg_ok(ctx);
    _Atomic uint64_t *items = items_of(dataset, index);
    for (int64_t item = 0, files = image_files(dataset, index); item <= files && vg_ok(ctx); item++) {
        uint64_t noted = atomic_load(&items[item]);
        if (noted && noted != item_for(scan, item, files))
            vg_fail(ctx, VG_ERROR_IO, "%s has changed since the cases were checked",
                    item ? vg_dataset_image_file(dataset, index, item - 1)
                         : vg_dataset_source(dataset, index, true));
    }
    return vg_ok(ctx);
}

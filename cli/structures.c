#include "structures.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "csv.h"
#include "paths.h"
#include "plan_text.h"
#include "results.h"

// A name comes from a stranger's file, so only its plain letters reach the file system. One that leaves none,
// is too long, or is another's on a file system that ignores case, gives way to the structure's number.
static void name_file(structure_list *list, int64_t index) {
    structure *item = &list->items[index];
    char *file = item->file;
    const size_t length = item->name ? strlen(item->name) : 0;
    bool is_usable = length > 0 && length < sizeof item->file && isalnum((unsigned char)*item->name) &&
                     strncasecmp(item->name, "class_", 6) != 0;
    for (size_t i = 0; is_usable && i < length; i++)
        file[i] = (char)(isalnum((unsigned char)item->name[i]) || item->name[i] == '-' ? item->name[i] : '_');
    if (is_usable) file[length] = '\0';
    for (int64_t other = 0; other < index; other++) is_usable &= strcasecmp(file, list->items[other].file) != 0;
    if (!is_usable)
        snprintf(file, sizeof item->file, "class_%" PRId64,
                 list->are_regions ? index + 1 : label_in(list->plan, index + 1));
}

structure_list *list_structures(vg_context *ctx, const vg_plan *plan) {
    structure_list *list = plan ? allocate(ctx, 1, sizeof *list) : NULL;
    if (!list) return NULL;
    list->count = plan->region_count ? plan->region_count : plan->classes - 1;
    list->plan = plan;
    list->are_regions = plan->region_count > 0;
    for (int64_t i = 0; i < list->count; i++) {
        structure *item = &list->items[i];
        const vg_region *region = plan->region_count ? &plan->regions[i] : NULL;
        item->label = region ? region->label : i + 1;
        item->name = region ? region->name : plan->class_names ? plan->class_names[i + 1] : NULL;
        item->has_label[item->label] = true;
        for (int64_t k = 0; region && k < region->member_count; k++) item->has_label[region->members[k]] = true;
        name_file(list, i);
    }
    return list;
}

vg_tensor read_mask(vg_context *ctx, const structure_list *list, const char *path,
                    vg_nifti_geometry *geometry) {
    const vg_plan *plan = list->plan;
    // As a set with the file for its own labels, which maps them back.
    vg_dataset *pair =
        vg_dataset_open(ctx, path,
                        &(vg_dataset_options){.labels = path,
                                              .label_values = plan->label_values,
                                              .classes = plan->label_values ? plan->classes : 0});
    const vg_scan read = vg_dataset_read_mask(ctx, pair, 0);
    vg_dataset_destroy(pair);
    if (geometry) *geometry = read.geometry;
    return read.image;
}

// In memory that the caller frees; NULL on failure.
static uint8_t *labels_of(vg_tensor mask) {
    const int64_t voxels = vg_numel(mask);
    uint8_t *labels = allocate(vg_context_of(mask), voxels, 1);
    if (labels && vg_read(mask, VG_U8, labels, voxels)) return labels;
    free(labels);
    return NULL;
}

// The label for a voxel that leaves region `index`: that of the last region before it which holds the voxel
// too. So a stray tumour becomes liver again, and not a hole in it.
static uint8_t label_beneath(const structure_list *list, int64_t index, uint8_t label) {
    for (int64_t earlier = index - 1; earlier >= 0; earlier--) {
        const structure *item = &list->items[earlier];
        if (item->has_label[label] && !list->items[index].has_label[item->label]) return (uint8_t)item->label;
    }
    return 0;
}

vg_tensor keep_largest_components(const structure_list *list, vg_tensor mask) {
    if (!list->are_regions) return vg_keep_largest_components(mask, NULL);
    vg_context *ctx = vg_context_of(mask);
    const int64_t voxels = vg_numel(mask);
    uint8_t *labels = labels_of(mask), *kept = allocate(ctx, voxels, 1);
    for (int64_t index = 0; labels && kept && index < list->count && vg_ok(ctx); index++) {
        const bool *has_label = list->items[index].has_label;
        vg_scope scope = vg_scope_begin(ctx);
        for (int64_t i = 0; i < voxels; i++) kept[i] = has_label[labels[i]];
        vg_read(vg_keep_largest_components(vg_from_data(ctx, VG_U8, vg_shape_of(mask), kept), NULL), VG_U8,
                kept, voxels);
        for (int64_t i = 0; i < voxels; i++)
            if (has_label[labels[i]] && !kept[i]) labels[i] = label_beneath(list, index, labels[i]);
        vg_scope_end(scope);
    }
    vg_tensor result = vg_from_data(ctx, VG_U8, vg_shape_of(mask), labels);
    free(labels);
    free(kept);
    return result;
}

void write_structures(const structure_list *list, vg_tensor mask, const vg_nifti_geometry *geometry,
                      const char *folder, const char *extension) {
    vg_context *ctx = vg_context_of(mask);
    const int64_t voxels = vg_numel(mask);
    uint8_t *labels = labels_of(mask), *inside = allocate(ctx, voxels, 1);
    if (inside) make_folder(ctx, folder);
    for (const structure *item = list->items;
         labels && inside && item < list->items + list->count && vg_ok(ctx); item++) {
        for (int64_t i = 0; i < voxels; i++) inside[i] = item->has_label[labels[i]];
        vg_tensor own = vg_wrap(ctx, VG_U8, vg_shape_of(mask), inside, NULL);
        vg_image_write(own, named_in(folder, item->file, extension).text, geometry, NULL);
        vg_release(own);
    }
    free(labels);
    free(inside);
}

// The product of the voxel's sides is too much if its axes are not at right angles, as with a tilted gantry.
static double voxel_millilitres(const vg_nifti_geometry *geometry) {
    double m[3][4], sides[3], determinant = 0, volume = 1e-3;
    vg_nifti_affine(geometry, m);
    vg_voxel_size(geometry, sides);
    for (int i = 0; i < 3; i++) {
        determinant +=
            m[0][i] * (m[1][(i + 1) % 3] * m[2][(i + 2) % 3] - m[1][(i + 2) % 3] * m[2][(i + 1) % 3]);
        volume *= sides[i] / hypot(hypot(m[0][i], m[1][i]), m[2][i]);
    }
    return volume * fabs(determinant);
}

json_t *measure_structures(const structure_list *list, vg_tensor mask, const vg_nifti_geometry *geometry) {
    uint8_t *labels = labels_of(mask);
    if (!labels) return NULL;
    int64_t counts[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0, voxels = vg_numel(mask); i < voxels; i++)
        if (labels[i]) counts[labels[i]]++;
    free(labels);
    json_t *rows = json_array();
    for (const structure *item = list->items; item < list->items + list->count; item++) {
        int64_t voxels = 0;
        for (int label = 1; label < VG_MAX_CLASSES; label++) voxels += item->has_label[label] * counts[label];
        json_array_append_new(
            rows, json_pack("{s:I, s:o, s:I, s:o}", "class", (json_int_t)label_in(list->plan, item->label),
                            "name", name_json(item->name), "voxels", (json_int_t)voxels, "millilitres",
                            number_json((double)voxels * voxel_millilitres(geometry))));
    }
    return rows;
}

void write_volume_csv(vg_context *ctx, const char *path, json_t *cases) {
    FILE *file = open_csv(ctx, path, "case,class,name,voxels,millilitres");
    if (!file) return;
    const char *name;
    json_t *rows, *row;
    size_t index;
    json_object_foreach(cases, name, rows) {
        json_array_foreach(rows, index, row) {
            write_csv_text(file, name);
            fprintf(file, ",%lld,", json_integer_value(json_object_get(row, "class")));
            write_csv_text(file, json_string_value(json_object_get(row, "name")));
            fprintf(file, ",%lld,%.10g\n", json_integer_value(json_object_get(row, "voxels")),
                    json_number_value(json_object_get(row, "millilitres")));
        }
    }
    close_csv(ctx, path, file);
}

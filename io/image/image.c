// Reading and writing an image in the format that its name gives.
#include "io/image/image.h"

#include "core/options.h"
#include "core/tensor/tensor.h"
#include "io/image/formats.h"
#include "io/metaimage/metaimage.h"
#include "io/nifti/header.h"
#include "io/nrrd/segments.h"
#include "os/locale.h"

// ---- Reading ----

// Files with any name may be NIfTI, so another format is blamed only once that has failed.
static void blame_foreign_format(const vg_file *file) {
    const char *format = vg_foreign_format_of(file->path);
    if (vg_error(file->ctx) != VG_ERROR_FORMAT || (!format && !vg_is_dicom(file->path))) return;
    vg_clear_error(file->ctx);
    if (format)
        vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                     "%s files are not read; convert it to NIfTI, NRRD or MetaImage", format);
    else
        vg_file_fail(
            file, VG_ERROR_UNSUPPORTED,
            "it is a DICOM file; give its folder to voxgrad predict or inspect, or convert that with dcm2niix");
}

static void read_with_text_header(const vg_file *file, vg_image_header *header, vg_array *volume) {
    const vg_saved_locale before = vg_enter_c_locale();
    vg_input input;
    if (vg_input_open(&input, file) &&
        (vg_image_kind_of(file->path).format == VG_FORMAT_NRRD ? vg_nrrd_read_header(&input, header, NULL)
                                                               : vg_metaimage_read_header(&input, header)))
        vg_read_voxel_data(&input, header, volume);
    vg_input_close(&input);
    vg_leave_locale(before);
}

vg_tensor vg_image_read(vg_context *ctx, const char *path, vg_nifti_geometry *geometry,
                        const vg_image_read_options *options) {
    const vg_file file = {ctx, "image_read", path};
    const vg_image_format format = vg_image_kind_of(path).format;
    vg_image_header header = {0};
    vg_array volume = {.dtype = options && options->dtype ? options->dtype : VG_F32};
    const bool is_valid = vg_check_path(&file) && (!options || VG_CHECK_RESERVED(ctx, file.caller, options)) &&
                          vg_check_dtype(ctx, file.caller, volume.dtype);
    if (is_valid && (format == VG_FORMAT_NIFTI || format == VG_FORMAT_UNKNOWN)) {
        const vg_tensor image =
            vg_nifti_read(ctx, path, geometry, &(vg_nifti_read_options){.dtype = volume.dtype});
        if (format == VG_FORMAT_UNKNOWN) blame_foreign_format(&file);
        return image;
    }
    if (is_valid) read_with_text_header(&file, &header, &volume);
    const vg_tensor image = vg_tensor_adopt(ctx, volume, NULL);
    if (geometry) *geometry = vg_ok(ctx) ? header.geometry : (vg_nifti_geometry){0};
    return image;
}

static void take_notes(vg_input *input, vg_image_format format, vg_image_notes *notes) {
    if (format != VG_FORMAT_NRRD) {
        vg_nifti_header header;
        if (!vg_input_detect_gzip(input) || !vg_nifti_read_header(input, &header)) return;
        notes->contradiction = vg_find_contradiction(&header.geometry, &header.shape);
        const vg_encoding *stored = &header.encoding;
        if (stored->scaled && stored->type != VG_STORED_F32 && stored->type != VG_STORED_F64)
            notes->step = stored->slope < 0 ? -stored->slope : stored->slope;
        return;
    }
    vg_image_header header;
    const vg_saved_locale before = vg_enter_c_locale();
    notes->segments = json_object();
    if (notes->segments)
        vg_nrrd_read_header(input, &header, notes->segments);
    else
        vg_file_fail(&input->file, VG_ERROR_MEMORY, "out of memory for its segments");
    vg_leave_locale(before);
}

vg_image_notes vg_read_image_notes(const vg_file *file) {
    const vg_image_format format = vg_image_kind_of(file->path).format;
    vg_image_notes notes = {0};
    if (!vg_ok(file->ctx) || format == VG_FORMAT_METAIMAGE) return notes;
    vg_input input;
    const bool is_open = vg_input_open(&input, file);
    if (is_open) take_notes(&input, format, &notes);
    vg_input_close(&input);
    if (vg_ok(file->ctx)) return notes;
    const vg_status status = vg_error(file->ctx);
    if (status != VG_ERROR_MEMORY && !(is_open && status == VG_ERROR_IO)) vg_clear_error(file->ctx);
    json_decref(notes.segments);
    return (vg_image_notes){0};
}

// ---- Writing ----

bool vg_image_write(vg_tensor volume, const char *path, const vg_nifti_geometry *geometry,
                    const vg_image_write_options *options) {
    const vg_file file = {volume.context, "image_write", path};
    const vg_image_kind kind = vg_image_kind_of(path);
    const vg_image_write_options given = options ? *options : (vg_image_write_options){0};
    vg_nifti_geometry placement;
    vg_shape shape;
    const vg_array *array = vg_check_volume_to_write(&file, volume, geometry, &shape, &placement);
    if (!array || !VG_CHECK_RESERVED(file.ctx, file.caller, &given) ||
        !vg_check_int(file.ctx, file.caller, "class_count", given.class_count, 0, 1 << 16))
        return false;
    if (kind.format == VG_FORMAT_NIFTI) return vg_nifti_write(volume, path, geometry);
    // Two files could not be replaced in one step, which is what keeps a failed save from doing harm.
    if (kind.format == VG_FORMAT_UNKNOWN || kind.is_detached)
        return vg_file_fail(&file, VG_ERROR_UNSUPPORTED, "%s: use .nii, .nii.gz, .nrrd, .seg.nrrd or .mha",
                            kind.is_detached ? "detached headers cannot be written"
                                             : "the extension names no format");
    vg_lps_grid grid;
    if (kind.is_segmentation) placement.axes = 0; // Slicer's segmentations always have three.
    if (!vg_grid_of_geometry(&file, &placement, &shape, &grid)) return false;
    vg_output output;
    vg_output_open(&output, &file, false);
    if (kind.format == VG_FORMAT_NRRD) {
        vg_nrrd_write_fields(&output, &shape, array->dtype, &grid);
        if (kind.is_segmentation) vg_write_segments(&output, array, &shape, &given);
        vg_nrrd_write_voxels(&output, array);
    } else {
        vg_metaimage_write(&output, array, &shape, &grid);
    }
    return vg_output_close(&output);
}

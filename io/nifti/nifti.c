// Reading and writing scans: which files hold them, and their voxels.
#include "voxgrad/nifti.h"

#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "core/tensor/tensor.h"
#include "io/nifti/contradiction.h"
#include "io/nifti/header.h"
#include "os/files.h"

enum { UNITS_MILLIMETRE = 2 };

static bool names_pair_header(const char *path) {
    return vg_has_extension(path, ".hdr") || vg_has_extension(path, ".hdr.gz");
}

static bool names_pair_image(const char *path) {
    return vg_has_extension(path, ".img") || vg_has_extension(path, ".img.gz");
}

// The other half of a pair has the same name and case. Either half may be gzipped without the other.
static bool find_partner(const vg_file *file, char partner[VG_PATH_BYTES]) {
    const char *path = file->path;
    if (strlen(path) + sizeof ".gz" > VG_PATH_BYTES)
        return vg_file_fail(file, VG_ERROR_IO, "the path is too long");
    bool gzipped = vg_has_extension(path, ".gz");
    int stem = (int)(strlen(path) - strlen(gzipped ? "hdr.gz" : "hdr"));
    bool capitals = path[stem] == 'H' || path[stem] == 'I';
    const char *extension = names_pair_image(path) ? (capitals ? "HDR" : "hdr") : (capitals ? "IMG" : "img");
    const char *given = path + stem + strlen(extension), *other = gzipped ? "" : capitals ? ".GZ" : ".gz";
    snprintf(partner, VG_PATH_BYTES, "%.*s%s%s", stem, path, extension, other);
    bool other_exists = vg_path_exists(partner);
    snprintf(partner, VG_PATH_BYTES, "%.*s%s%s", stem, path, extension, given);
    if (other_exists && !vg_path_exists(partner))
        snprintf(partner, VG_PATH_BYTES, "%.*s%s%s", stem, path, extension, other);
    return true;
}

// Keeps a damaged header from reserving memory that the file could never fill.
static bool check_capacity(const vg_input *input, const vg_nifti_header *header) {
    int size = vg_stored_size(header->encoding.type);
    int64_t voxels = vg_saturating_mul(header->shape.dims[0], vg_volume(header->shape.dims + 1));
    if (voxels <= (vg_input_capacity(input) - header->voxel_offset) / size) return true;
    return vg_file_fail(&input->file, VG_ERROR_FORMAT,
                        "truncated: the header claims %s voxels of %d bytes from byte %" PRId64
                        ", which %" PRId64 " %sbytes cannot hold",
                        vg_show_shape(&header->shape).text, size, header->voxel_offset, input->size,
                        input->inflater ? "gzipped " : "");
}

static bool read_voxels(vg_input *input, const vg_nifti_header *header, vg_array *volume) {
    volume->shape = header->shape;
    return check_capacity(input, header) && vg_input_seek(input, header->voxel_offset, "extensions") &&
           vg_array_allocate(input->file.ctx, input->file.caller, volume) &&
           vg_read_elements(input, &header->encoding, volume) && vg_input_verify(input);
}

static bool read_paired_voxels(const vg_file *file, const vg_nifti_header *header, vg_array *volume) {
    char partner[VG_PATH_BYTES];
    bool given_image = names_pair_image(file->path);
    if (!given_image && !names_pair_header(file->path))
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "it is the header of a pair, but its name does not end in .hdr");
    if (!given_image && !find_partner(file, partner)) return false;
    // An image has no magic, and its first voxels may look like gzip's. So here the name must agree.
    vg_file half = {file->ctx, file->caller, given_image ? file->path : partner};
    vg_input image;
    bool ok = vg_input_open(&image, &half) &&
              (!vg_has_extension(half.path, ".gz") || vg_input_detect_gzip(&image)) &&
              read_voxels(&image, header, volume);
    vg_input_close(&image);
    return ok;
}

static void read_scan(const vg_file *file, vg_nifti_header *header, vg_array *volume) {
    char partner[VG_PATH_BYTES];
    bool given_image = names_pair_image(file->path);
    if (given_image && !find_partner(file, partner)) return;
    vg_file header_file = {file->ctx, file->caller, given_image ? partner : file->path};
    vg_input input;
    if (vg_input_open(&input, &header_file) && vg_input_detect_gzip(&input) &&
        vg_nifti_read_header(&input, header)) {
        if (!header->paired && given_image)
            vg_file_fail(&input.file, VG_ERROR_FORMAT, "its magic is that of a single file, not of a pair");
        else if (!header->paired)
            read_voxels(&input, header, volume);
        else if (vg_input_verify(&input))
            read_paired_voxels(file, header, volume);
    }
    vg_input_close(&input);
}

vg_tensor vg_nifti_read(vg_context *ctx, const char *path, vg_nifti_geometry *geometry,
                        const vg_nifti_read_options *options) {
    vg_file file = {ctx, "nifti_read", path};
    vg_nifti_header header = {0};
    vg_array volume = {.dtype = options && options->dtype ? options->dtype : VG_F32};
    if (vg_check_path(&file) && (!options || VG_CHECK_RESERVED(ctx, file.caller, options)) &&
        vg_check_dtype(ctx, file.caller, volume.dtype))
        read_scan(&file, &header, &volume);
    vg_tensor tensor = vg_tensor_adopt(ctx, volume, NULL);
    if (geometry) *geometry = vg_ok(ctx) ? header.geometry : (vg_nifti_geometry){0};
    return tensor;
}

// Checks the caller's geometry and fills in its defaults.
static bool complete_geometry(vg_context *ctx, const char *caller, vg_nifti_geometry *geometry) {
    if (!VG_CHECK_RESERVED(ctx, caller, geometry)) return false;
    vg_check_int(ctx, caller, "geometry.units", geometry->units, 0, UINT8_MAX);
    vg_check_int(ctx, caller, "geometry.qform_code", geometry->qform_code, 0, INT16_MAX);
    vg_check_int(ctx, caller, "geometry.sform_code", geometry->sform_code, 0, INT16_MAX);
    vg_check_int(ctx, caller, "geometry.axes", geometry->axes, 0, VG_NIFTI_MOST_AXES);
    vg_check_int(ctx, caller, "geometry.stale_sform", geometry->stale_sform, 0, 1);
    for (int axis = 0; axis < 3; axis++) {
        vg_check_real(ctx, caller, "geometry.spacing", geometry->spacing[axis], VG_NOT_NEGATIVE);
        if (geometry->spacing[axis] != 0) continue;
        // Any other size than the sform's would make a header that contradicts itself.
        const double step =
            geometry->sform_code > 0 && geometry->qform_code == 0 ? vg_sform_step(geometry, axis) : 0;
        geometry->spacing[axis] = step > 0 ? step : 1;
        if (!geometry->units) geometry->units = UNITS_MILLIMETRE;
    }
    return vg_ok(ctx);
}

const vg_array *vg_check_volume_to_write(const vg_file *file, vg_tensor volume,
                                         const vg_nifti_geometry *geometry, vg_shape *shape,
                                         vg_nifti_geometry *completed) {
    *completed = geometry ? *geometry : (vg_nifti_geometry){0};
    const vg_slot *slot = vg_use(file->ctx, volume, file->caller, "volume");
    if (!slot || !vg_check_dtype(file->ctx, file->caller, slot->array.dtype) || !vg_check_path(file) ||
        !complete_geometry(file->ctx, file->caller, completed))
        return NULL;
    const vg_shape *given = &slot->array.shape;
    if ((given->rank != 3 && given->rank != 4) || vg_shape_numel(given) == 0) {
        vg_file_fail(file, VG_ERROR_SHAPE, "volume must be [D,H,W] or [C,D,H,W] and not empty, but is %s",
                     vg_show_shape(given).text);
        return NULL;
    }
    *shape = given->rank == 4 ? *given : VG_SHAPE(1, given->dims[0], given->dims[1], given->dims[2]);
    return &slot->array;
}

bool vg_nifti_write(vg_tensor volume, const char *path, const vg_nifti_geometry *geometry) {
    vg_file file = {volume.context, "nifti_write", path};
    vg_nifti_geometry placement;
    vg_shape shape;
    const vg_array *array = vg_check_volume_to_write(&file, volume, geometry, &shape, &placement);
    if (!array) return false;
    if (names_pair_header(path) || names_pair_image(path))
        return vg_file_fail(&file, VG_ERROR_UNSUPPORTED, "pairs cannot be written: use .nii or .nii.gz");
    vg_output output;
    vg_output_open(&output, &file, vg_has_extension(path, ".gz"));
    vg_nifti_write_header(&output, &shape, vg_type_in_files(array->dtype), &placement);
    vg_output_write_array(&output, array);
    return vg_output_close(&output);
}

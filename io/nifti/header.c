// The two versions have the same fields at other offsets and widths, so one reader and one writer work from a
// table of each. Fields carry the standard's names.
#include "io/nifti/header.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/arithmetic.h"
#include "io/nifti/contradiction.h"

// In a single file, four bytes after the header say whether extensions follow.
enum { NIFTI1_BYTES = 348, NIFTI2_BYTES = 540, EXTENSION_FLAG_BYTES = 4 };

typedef struct field {
    int offset;
    vg_stored_type type;
} field;

typedef struct version {
    int header_bytes, magic_offset, magic_bytes;
    const char *single_magic, *pair_magic;
    field dim, datatype, bitpix, pixdim, vox_offset, scl_slope, scl_inter, xyzt_units;
    field qform_code, sform_code, quatern, qoffset, srow;
} version;

static const version nifti1 = {
    .header_bytes = NIFTI1_BYTES,
    .magic_offset = 344,
    .magic_bytes = 4,
    .single_magic = "n+1",
    .pair_magic = "ni1",
    .dim = {40, VG_STORED_I16},
    .datatype = {70, VG_STORED_I16},
    .bitpix = {72, VG_STORED_I16},
    .pixdim = {76, VG_STORED_F32},
    .vox_offset = {108, VG_STORED_F32},
    .scl_slope = {112, VG_STORED_F32},
    .scl_inter = {116, VG_STORED_F32},
    .xyzt_units = {123, VG_STORED_U8},
    .qform_code = {252, VG_STORED_I16},
    .sform_code = {254, VG_STORED_I16},
    .quatern = {256, VG_STORED_F32},
    .qoffset = {268, VG_STORED_F32},
    .srow = {280, VG_STORED_F32},
};

static const version nifti2 = {
    .header_bytes = NIFTI2_BYTES,
    .magic_offset = 4,
    .magic_bytes = 8,
    .single_magic = "n+2\0\r\n\032\n",
    .pair_magic = "ni2\0\r\n\032\n",
    .datatype = {12, VG_STORED_I16},
    .bitpix = {14, VG_STORED_I16},
    .dim = {16, VG_STORED_I64},
    .pixdim = {104, VG_STORED_F64},
    .vox_offset = {168, VG_STORED_I64},
    .scl_slope = {176, VG_STORED_F64},
    .scl_inter = {184, VG_STORED_F64},
    .qform_code = {344, VG_STORED_I32},
    .sform_code = {348, VG_STORED_I32},
    .quatern = {352, VG_STORED_F64},
    .qoffset = {376, VG_STORED_F64},
    .srow = {400, VG_STORED_F64},
    .xyzt_units = {500, VG_STORED_I32},
};

static const field sizeof_hdr = {0, VG_STORED_I32};

static const struct {
    int code;
    vg_stored_type type;
} datatypes[] = {{2, VG_STORED_U8},     {4, VG_STORED_I16},   {8, VG_STORED_I32},   {16, VG_STORED_F32},
                 {64, VG_STORED_F64},   {256, VG_STORED_I8},  {512, VG_STORED_U16}, {768, VG_STORED_U32},
                 {1024, VG_STORED_I64}, {1280, VG_STORED_U64}};

// float128 is the writer's long double, whose layout the file does not give.
static const struct {
    int code;
    const char *name;
} unsupported_datatypes[] = {{1, "binary"},        {32, "complex64"},    {128, "rgb24"},  {1536, "float128"},
                             {1792, "complex128"}, {2048, "complex256"}, {2304, "rgba32"}};

typedef struct raw_header {
    const version *version;
    bool big_endian;
    unsigned char bytes[NIFTI2_BYTES + EXTENSION_FLAG_BYTES];
} raw_header;

// ---- Reading ----

// A double is exact for any size or offset that a file can reach.
static double get(const raw_header *raw, field from, int index) {
    unsigned char element[sizeof(double)];
    int size = vg_stored_size(from.type);
    memcpy(element, raw->bytes + from.offset + index * size, (size_t)size);
    if (raw->big_endian) vg_swap_bytes(element, size, 1);
    return vg_decode_element(from.type, element);
}

// The header opens with its own size, which tells both the version and the byte order.
static const version *detect_version(raw_header *raw) {
    for (int order = 0; order < 2; order++) {
        raw->big_endian = order == 1;
        if (get(raw, sizeof_hdr, 0) == NIFTI1_BYTES) return &nifti1;
        if (get(raw, sizeof_hdr, 0) == NIFTI2_BYTES) return &nifti2;
    }
    return NULL;
}

// NIfTI-2's magic ends in four bytes that show a conversion of line ends. NiBabel lets them be zeros, too.
static bool has_magic(const raw_header *raw, const char *magic) {
    const unsigned char *found = raw->bytes + raw->version->magic_offset;
    return memcmp(found, magic, (size_t)raw->version->magic_bytes) == 0 ||
           (memcmp(found, magic, 4) == 0 && memcmp(found + 4, "\0\0\0", 4) == 0);
}

static bool parse_magic(const vg_file *file, const raw_header *raw, bool *paired) {
    const version *fields = raw->version;
    *paired = has_magic(raw, fields->pair_magic);
    if (*paired || has_magic(raw, fields->single_magic)) return true;
    if (fields == &nifti2) return vg_file_fail(file, VG_ERROR_FORMAT, "the NIfTI-2 magic is damaged");
    return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                        "the header has no NIfTI magic: it is Analyze 7.5, which is not supported, or damaged");
}

static bool parse_shape(const vg_file *file, const raw_header *raw, vg_nifti_header *header) {
    double rank = get(raw, raw->version->dim, 0);
    if (rank < 1 || rank > VG_NIFTI_MOST_AXES)
        return vg_file_fail(file, VG_ERROR_FORMAT, "dim[0] must be 1 to %d, but is %.0f", VG_NIFTI_MOST_AXES,
                            rank);
    vg_shape stored = {(int)rank, {1, 1, 1, 1, 1, 1, 1}};
    for (int axis = 0; axis < stored.rank; axis++) {
        double size = get(raw, raw->version->dim, axis + 1);
        if (size < 1 || size > 0x1p53)
            return vg_file_fail(file, VG_ERROR_FORMAT, "dim[%d] is %.0f, which is no size", axis + 1, size);
        stored.dims[axis] = (int64_t)size;
    }
    const int64_t *dims = stored.dims;
    if ((dims[3] > 1 && dims[4] > 1) || dims[5] > 1 || dims[6] > 1)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "its sizes are %s, but only [x,y,z,t] and [x,y,z,1,c] can be read",
                            vg_show_shape(&stored).text);
    header->shape = VG_SHAPE(dims[3] * dims[4], dims[2], dims[1], dims[0]);
    if (header->shape.dims[0] == 1 && stored.rank != 3) header->geometry.axes = stored.rank;
    return true;
}

static bool parse_datatype(const vg_file *file, const raw_header *raw, vg_stored_type *type) {
    int code = (int)get(raw, raw->version->datatype, 0);
    for (int i = 0; i < VG_COUNT_OF(datatypes); i++)
        if (datatypes[i].code == code) {
            *type = datatypes[i].type;
            return true;
        }
    for (int i = 0; i < VG_COUNT_OF(unsupported_datatypes); i++)
        if (unsupported_datatypes[i].code == code)
            return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                                "its voxels are %s (datatype %d), which cannot be read",
                                unsupported_datatypes[i].name, code);
    return vg_file_fail(file, VG_ERROR_FORMAT, "datatype %d is not a NIfTI type", code);
}

static bool parse_scaling(const vg_file *file, const raw_header *raw, vg_encoding *encoding) {
    double slope = get(raw, raw->version->scl_slope, 0), intercept = get(raw, raw->version->scl_inter, 0);
    if (slope == 0 || !isfinite(slope) || (slope == 1 && intercept == 0)) return true;
    if (!isfinite(intercept))
        return vg_file_fail(file, VG_ERROR_FORMAT, "scl_slope is %g, but scl_inter is %g", slope, intercept);
    encoding->scaled = true;
    encoding->slope = slope;
    encoding->intercept = intercept;
    return true;
}

static bool parse_voxel_offset(const vg_file *file, const raw_header *raw, vg_nifti_header *header) {
    double offset = get(raw, raw->version->vox_offset, 0);
    if (!(offset >= 0 && offset <= 0x1p53))
        return vg_file_fail(file, VG_ERROR_FORMAT, "vox_offset is %g, which is no offset", offset);
    // The standard drops a fraction, as NiBabel does, and takes an offset inside the header to mean its end.
    int64_t earliest = header->paired ? 0 : raw->version->header_bytes + EXTENSION_FLAG_BYTES;
    header->voxel_offset = vg_max((int64_t)offset, earliest);
    return true;
}

static int get_transform_code(const raw_header *raw, field from) {
    double code = get(raw, from, 0);
    return code > 0 && code <= INT16_MAX ? (int)code : 0;
}

// Whatever this returns, vg_nifti_write accepts.
static vg_nifti_geometry parse_geometry(const raw_header *raw) {
    const version *fields = raw->version;
    vg_nifti_geometry geometry = {.time_step = get(raw, fields->pixdim, 4),
                                  .nifti2 = fields == &nifti2,
                                  .units = (int)get(raw, fields->xyzt_units, 0) & UINT8_MAX,
                                  .qform_code = get_transform_code(raw, fields->qform_code),
                                  .qfac = get(raw, fields->pixdim, 0) < 0 ? -1 : 1,
                                  .sform_code = get_transform_code(raw, fields->sform_code)};
    for (int axis = 0; axis < 3; axis++) {
        double spacing = fabs(get(raw, fields->pixdim, axis + 1));
        geometry.spacing[axis] = spacing > 0 && isfinite(spacing) ? spacing : 1;
        geometry.quaternion[axis] = get(raw, fields->quatern, axis);
        geometry.qform_offset[axis] = get(raw, fields->qoffset, axis);
        for (int column = 0; column < 4; column++)
            geometry.sform[axis][column] = get(raw, fields->srow, 4 * axis + column);
    }
    return geometry;
}

bool vg_nifti_read_header(vg_input *input, vg_nifti_header *header) {
    const vg_file *file = &input->file;
    raw_header raw = {0};
    int first = vg_stored_size(sizeof_hdr.type);
    if (!vg_input_read(input, raw.bytes, first, "header")) return false;
    raw.version = detect_version(&raw);
    if (!raw.version)
        return vg_file_fail(file, VG_ERROR_FORMAT,
                            "not a NIfTI file: it does not start with a header size of %d or %d", NIFTI1_BYTES,
                            NIFTI2_BYTES);
    if (!vg_input_read(input, raw.bytes + first, raw.version->header_bytes - first, "header")) return false;
    *header = (vg_nifti_header){.encoding.big_endian = raw.big_endian, .geometry = parse_geometry(&raw)};
    if (!parse_magic(file, &raw, &header->paired) || !parse_shape(file, &raw, header)) return false;
    header->geometry.stale_sform =
        vg_find_contradiction(&header->geometry, &header->shape).kind == VG_STALE_SFORM;
    return parse_datatype(file, &raw, &header->encoding.type) && parse_scaling(file, &raw, &header->encoding) &&
           parse_voxel_offset(file, &raw, header);
}

// ---- Writing ----

// A narrower integer is the first bytes of a little-endian int64_t.
static void put(raw_header *raw, field to, int index, double value) {
    union {
        float f32;
        double f64;
        int64_t integer;
    } element;
    if (to.type == VG_STORED_F32)
        element.f32 = (float)value;
    else if (to.type == VG_STORED_F64)
        element.f64 = value;
    else
        element.integer = (int64_t)value;
    int size = vg_stored_size(to.type);
    memcpy(raw->bytes + to.offset + index * size, &element, (size_t)size);
}

static void put_geometry(raw_header *raw, const vg_nifti_geometry *geometry) {
    const version *fields = raw->version;
    put(raw, fields->pixdim, 0, geometry->qfac < 0 ? -1 : 1);
    put(raw, fields->pixdim, 4, geometry->time_step);
    put(raw, fields->xyzt_units, 0, geometry->units);
    put(raw, fields->qform_code, 0, geometry->qform_code);
    put(raw, fields->sform_code, 0, geometry->sform_code);
    for (int axis = 0; axis < 3; axis++) {
        put(raw, fields->pixdim, axis + 1, geometry->spacing[axis]);
        put(raw, fields->quatern, axis, geometry->quaternion[axis]);
        put(raw, fields->qoffset, axis, geometry->qform_offset[axis]);
        for (int column = 0; column < 4; column++)
            put(raw, fields->srow, 4 * axis + column, geometry->sform[axis][column]);
    }
}

// Only axes of size 1 can be left out.
static int64_t axes_to_write(const vg_shape *shape, int64_t wanted) {
    int64_t needed = shape->rank;
    while (needed > 1 && shape->dims[shape->rank - needed] == 1) needed--;
    return needed == 4 ? 4 : vg_max(needed, wanted ? wanted : 3);
}

void vg_nifti_write_header(vg_output *output, const vg_shape *shape, vg_dtype dtype,
                           const vg_nifti_geometry *geometry) {
    const version *fields = geometry->nifti2 ? &nifti2 : &nifti1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > INT16_MAX) fields = &nifti2;
    raw_header raw = {.version = fields};
    int voxel_offset = fields->header_bytes + EXTENSION_FLAG_BYTES;
    put(&raw, sizeof_hdr, 0, fields->header_bytes);
    memcpy(raw.bytes + fields->magic_offset, fields->single_magic, (size_t)fields->magic_bytes);
    put(&raw, fields->dim, 0, (double)axes_to_write(shape, geometry->axes));
    for (int axis = 1; axis <= VG_NIFTI_MOST_AXES; axis++) {
        put(&raw, fields->dim, axis, axis <= 4 ? (double)shape->dims[4 - axis] : 1);
        put(&raw, fields->pixdim, axis, 1);
    }
    for (int i = 0; i < VG_COUNT_OF(datatypes); i++)
        if (datatypes[i].type == vg_stored_type_of(dtype)) put(&raw, fields->datatype, 0, datatypes[i].code);
    put(&raw, fields->bitpix, 0, 8 * vg_dtype_size(dtype));
    put(&raw, fields->vox_offset, 0, voxel_offset);
    put(&raw, fields->scl_slope, 0, 1);
    put_geometry(&raw, geometry);
    vg_output_write(output, raw.bytes, voxel_offset);
}

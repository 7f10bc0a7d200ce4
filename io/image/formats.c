#include "io/image/formats.h"

#include "core/arithmetic.h"
#include "io/file.h"

vg_image_kind vg_image_kind_of(const char *path) {
    // An extension comes before any that it ends in.
    static const vg_image_kind kinds[] = {
        {".nii", .format = VG_FORMAT_NIFTI},
        {".nii.gz", .format = VG_FORMAT_NIFTI},
        {".seg.nrrd", VG_FORMAT_NRRD, .is_segmentation = true},
        {".seg.nhdr", VG_FORMAT_NRRD, .is_detached = true, .is_segmentation = true},
        {".nrrd", .format = VG_FORMAT_NRRD},
        {".nhdr", VG_FORMAT_NRRD, .is_detached = true},
        {".mha", .format = VG_FORMAT_METAIMAGE},
        {".mhd", VG_FORMAT_METAIMAGE, .is_detached = true}};
    for (int i = 0; path && i < VG_COUNT_OF(kinds); i++)
        if (vg_has_extension(path, kinds[i].extension)) return kinds[i];
    return (vg_image_kind){0};
}

const char *vg_image_extension(const char *path) {
    return vg_image_kind_of(path).extension;
}

const char *vg_foreign_format_of(const char *path) {
    static const char *const formats[][2] = {
        {".mgh", "MGH"},      {".mgz", "MGH"},      {".mnc", "MINC"},  {".mnc.gz", "MINC"}, {".gipl", "GIPL"},
        {".gipl.gz", "GIPL"}, {".vtk", "VTK"},      {".vti", "VTK"},   {".par", "PAR/REC"}, {".rec", "PAR/REC"},
        {".tif", "TIFF"},     {".tiff", "TIFF"},    {".png", "PNG"},   {".jpg", "JPEG"},    {".jpeg", "JPEG"},
        {".bmp", "BMP"},      {".h5", "HDF5"},      {".hdf5", "HDF5"}, {".mat", "MATLAB"},  {".npy", "NumPy"},
        {".mrc", "MRC"},      {".mif", "MRtrix"},   {".brik", "AFNI"}, {".head", "AFNI"},   {".zip", "zip"},
        {".bz2", "bzip2"},    {".zst", "Zstandard"}};
    for (int i = 0; i < VG_COUNT_OF(formats); i++)
        if (vg_has_extension(path, formats[i][0])) return formats[i][1];
    return NULL;
}

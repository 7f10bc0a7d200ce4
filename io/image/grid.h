// Where voxels lie as NRRD, MetaImage and ITK state it, and the way between that and NIfTI's geometry.
//
// Their world has x towards the patient's left and y towards the back (LPS), and NIfTI's has the opposite
// (RAS). So the step (2, 0, 0) and the origin (10, 20, 30) here are (-2, 0, 0) and (-10, -20, 30) in an sform.
#ifndef VG_IO_IMAGE_GRID_H
#define VG_IO_IMAGE_GRID_H

#include "io/file.h"
#include "voxgrad/nifti.h"

// NIfTI's codes, which are the low three bits of a geometry's units.
enum { VG_METRES = 1, VG_MILLIMETRES = 2, VG_MICRONS = 3, VG_SPACE_UNITS = 7 };

typedef struct vg_lps_grid {
    int axes;           // in space: 1 to 3
    double steps[3][3]; // for each of those, the vector from one voxel to the next
    double origin[3];   // the centre of the first voxel
    int units;
} vg_lps_grid;

// Fails if a step is zero, or a number is not finite. The axes that the grid lacks get steps of 1, at right
// angles to the others.
bool vg_geometry_of_grid(const vg_file *file, const vg_lps_grid *grid, vg_nifti_geometry *geometry);

// For a volume [C, D, H, W]. The grid has fewer than three axes if the geometry's file had, and nothing is lost
// by that. Fails like the above.
bool vg_grid_of_geometry(const vg_file *file, const vg_nifti_geometry *geometry, const vg_shape *shape,
                         vg_lps_grid *grid);

// The code for a unit of length, such as "mm"; an unknown length counts as millimetres. Fails for others.
bool vg_parse_unit(const vg_file *file, const char *name, int *units);

double vg_step_length(const double step[3]);

#endif

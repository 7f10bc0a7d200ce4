// A small folder of labelled scans, for the tests of the data pipeline and of the programs.
#ifndef VG_TESTS_SUPPORT_SCAN_FOLDER_H
#define VG_TESTS_SUPPORT_SCAN_FOLDER_H

#include "tests/support/support.h"

enum { SCANS = 6, DEPTH = 6, HEIGHT = 9, WIDTH = 11 };

// Scans c0 to c5, in which a voxel's intensity is its class. All slices are alike, so thick ones lose nothing.
void make_scan_folder(vg_context *ctx, const char *name);

// These work in the folder that was made last.
test_path in_folder(const char *name);
void write_text(const char *name, const char *text);
void rename_file(const char *from, const char *to);

// Turns each scan into two channel files, cN_0000 and cN_0001. The second is filled with 10 + N.
void split_into_channels(vg_context *ctx);

// A volume of one value on the scans' grid.
void write_filled(vg_context *ctx, const char *name, double value);

// Whether two files of any size have the same bytes.
bool same_files(const char *first, const char *second);

#endif

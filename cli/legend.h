// The colours of the classes, and the table that explains them.
#ifndef CLI_LEGEND_H
#define CLI_LEGEND_H

#include "canvas.h"
#include "program.h"

// A label's colour is the same in every picture.
void choose_colours(colour colours[VG_MAX_CLASSES]);

// What a picture calls each class. A name may be NULL.
typedef struct class_captions {
    const char *names[VG_MAX_CLASSES];
    int64_t labels[VG_MAX_CLASSES];
} class_captions;

enum { LONGEST_LEGEND_NAME = 32 };

typedef struct legend {
    struct legend_entry {
        int label;
        char glyphs[sizeof "65535 " + LONGEST_LEGEND_NAME];
    } entries[VG_MAX_CLASSES];
    int count, scale, rows, column_width;
    int height; // in pixels; 0 if there is no entry
} legend;

// Lists the visible classes from 1 on, in as many columns as fit the width.
void lay_out_legend(legend *table, const bool is_visible[VG_MAX_CLASSES], const class_captions *captions,
                    int width);

// At the foot of the picture.
void draw_legend(const legend *table, const colour colours[VG_MAX_CLASSES], const canvas *picture);

#endif

#include "legend.h"

#include <string.h>

#include "font.h"

enum { LEVELS = 8, CANDIDATES = LEVELS * LEVELS * LEVELS };

// The eye tells greens apart best.
static int colour_difference(colour a, colour b) {
    int red = a.rgb[0] - b.rgb[0], green = a.rgb[1] - b.rgb[1], blue = a.rgb[2] - b.rgb[2];
    return 3 * red * red + 4 * green * green + 2 * blue * blue;
}

static colour candidate(int index) {
    colour made;
    for (int c = 0; c < 3; c++, index /= LEVELS) made.rgb[c] = (uint8_t)(index % LEVELS * 255 / (LEVELS - 1));
    return made;
}

// A dark or a grey colour would be lost in the scan.
static bool stands_out(colour paint) {
    int most = 0, least = 255;
    for (int c = 0; c < 3; c++) {
        if (paint.rgb[c] > most) most = paint.rgb[c];
        if (paint.rgb[c] < least) least = paint.rgb[c];
    }
    return most >= 140 && most - least >= 70;
}

// The first seven are Okabe and Ito's palette, which stays distinct for colour-blind readers. Each later one is
// the candidate that is least like any before it.
void choose_colours(colour colours[VG_MAX_CLASSES]) {
    static const colour first[] = {{{0, 0, 0}},      {{230, 159, 0}}, {{86, 180, 233}}, {{0, 158, 115}},
                                   {{240, 228, 66}}, {{0, 114, 178}}, {{213, 94, 0}},   {{204, 121, 167}}};
    int nearest[CANDIDATES], best = 0;
    for (int i = 0; i < CANDIDATES; i++) nearest[i] = stands_out(candidate(i)) ? INT_MAX : 0;
    for (size_t label = 0; label < VG_MAX_CLASSES; label++) {
        colours[label] = label < sizeof first / sizeof *first ? first[label] : candidate(best);
        best = 0;
        for (int i = 0; i < CANDIDATES; i++) {
            int difference = colour_difference(candidate(i), colours[label]);
            if (difference < nearest[i]) nearest[i] = difference;
            if (nearest[i] > nearest[best]) best = i;
        }
    }
}

// The margin is in pixels, and the others in dots of the font.
enum { MARGIN = 10, ROW_HEIGHT = 12, SWATCH = 9, TEXT_LEFT = 13, COLUMN_GAP = 10, MOST_LARGE_ROWS = 6 };

static void fit_columns(legend *table, int longest, int scale, int width) {
    table->scale = scale;
    table->column_width = (TEXT_LEFT + longest * GLYPH_WIDTH + COLUMN_GAP) * scale;
    int columns = (width - 2 * MARGIN + COLUMN_GAP * scale) / table->column_width;
    table->rows = columns > 0 ? (table->count + columns - 1) / columns : table->count;
    table->height = table->count ? table->rows * ROW_HEIGHT * scale + 2 * MARGIN : 0;
}

void lay_out_legend(legend *table, const bool is_visible[VG_MAX_CLASSES], const class_captions *captions,
                    int width) {
    int highest = VG_MAX_CLASSES - 1, longest = 0;
    while (highest > 0 && !is_visible[highest]) highest--;
    int digits = snprintf(NULL, 0, "%d", (int)captions->labels[highest]);
    table->count = 0;
    for (int label = 1; label <= highest; label++) {
        if (!is_visible[label]) continue;
        char name[LONGEST_LEGEND_NAME + 1];
        to_glyphs(captions->names[label] ? captions->names[label] : "", name, LONGEST_LEGEND_NAME);
        struct legend_entry *entry = &table->entries[table->count++];
        entry->label = label;
        int length = snprintf(entry->glyphs, sizeof entry->glyphs, "%-*d %s", digits,
                              (int)captions->labels[label], name);
        if (length > longest) longest = length;
    }
    fit_columns(table, longest, 2, width);
    if (table->rows > MOST_LARGE_ROWS) fit_columns(table, longest, 1, width);
}

void draw_legend(const legend *table, const colour colours[VG_MAX_CLASSES], const canvas *picture) {
    int scale = table->scale;
    for (int i = 0; i < table->count; i++) {
        int left = MARGIN + i / table->rows * table->column_width;
        int top = picture->height - table->height + MARGIN + (i % table->rows * ROW_HEIGHT + 1) * scale;
        fill_rectangle(picture, left, top, SWATCH * scale, SWATCH * scale, colours[table->entries[i].label]);
        draw_glyphs(picture, left + TEXT_LEFT * scale, top + scale, table->entries[i].glyphs, scale);
    }
}

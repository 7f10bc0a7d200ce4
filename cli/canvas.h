// Drawing on RGB pixels. What lies outside the canvas is left out.
#ifndef CLI_CANVAS_H
#define CLI_CANVAS_H

#include <stdint.h>

typedef struct colour {
    uint8_t rgb[3];
} colour;

typedef struct canvas {
    colour *pixels;
    int width, height;
} canvas;

void fill_rectangle(const canvas *picture, int left, int top, int width, int height, colour paint);

// In white. Each dot of the font (font.h) becomes `scale` pixels wide and high.
void draw_glyphs(const canvas *picture, int left, int top, const char *glyphs, int scale);

#endif

#include "canvas.h"

#include "font.h"

void fill_rectangle(const canvas *picture, int left, int top, int width, int height, colour paint) {
    for (int y = top > 0 ? top : 0; y < top + height && y < picture->height; y++)
        for (int x = left > 0 ? left : 0; x < left + width && x < picture->width; x++)
            picture->pixels[y * picture->width + x] = paint;
}

void draw_glyphs(const canvas *picture, int left, int top, const char *glyphs, int scale) {
    for (; *glyphs; glyphs++, left += GLYPH_WIDTH * scale)
        for (int y = 0; y < GLYPH_HEIGHT; y++)
            for (int x = 0; x < GLYPH_WIDTH; x++)
                if (glyph_has_ink(*glyphs, x, y))
                    fill_rectangle(picture, left + x * scale, top + y * scale, scale, scale,
                                   (colour){{255, 255, 255}});
}

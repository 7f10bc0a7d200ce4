// A bitmap font for the lettering in pictures.
#ifndef CLI_FONT_H
#define CLI_FONT_H

#include <stdbool.h>

// The width includes the gap to the next glyph. Below the capitals, there is room for descenders.
enum { GLYPH_WIDTH = 6, GLYPH_HEIGHT = 9, CAPITAL_HEIGHT = 7, ELLIPSIS = 0x7f };

// A glyph is a printable ASCII character, or ELLIPSIS.
bool glyph_has_ink(char glyph, int x, int y);

// Writes UTF-8 text as at most `most` glyphs and a terminator. Latin letters lose their accents, and other
// characters become "?"; if that leaves no letter, the result is empty. A longer text loses its middle,
// since names such as "gluteus_maximus_left" differ at their ends.
void to_glyphs(const char *text, char *glyphs, int most);

#endif

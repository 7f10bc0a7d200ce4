#include "font.h"

#include <ctype.h>
#include <string.h>

enum { GLYPHS_PER_STRIP = 16 };

// ASCII from the space on. An ellipsis takes the place of DEL.
static const char *const strips[][GLYPH_HEIGHT] = {
    {
        "        #    # #          #          ##     #      #   #                                      # ",
        "        #    # #   # #   #### ##  # #  #    #     #     #   # # #   #                        #  ",
        "        #         ##### # #   ## #  #  #          #     #    ###    #                        #  ",
        "        #          # #   ###    #    ##           #     #   # # # #####        ###          #   ",
        "        #         #####   # #  # ## # # #         #     #           #                      #    ",
        "                   # #  ####  #  ## #  #          #     #           #                      #    ",
        "        #                 #          ## #          #   #                  #           #   #     ",
        "                                                                          #                     ",
        "                                                                         #                      ",
    },
    {
        " ###    #    ###  ####  #  #  #####  ###  #####  ###   ###                                 ###  ",
        "#   #  ##   #   #     # #  #  #     #         # #   # #   #                #         #    #   # ",
        "#   # # #       #     # #  #  #     #        #  #   # #   #   #     #     #   #####   #       # ",
        "# # #   #     ##   ###  ##### ####  ####     #   ###   ####              #             #    ##  ",
        "#   #   #    #        #    #      # #   #   #   #   #     #               #   #####   #     #   ",
        "#   #   #   #         #    #      # #   #   #   #   #     #                #         #          ",
        " ###  ##### ##### ####     #  ####   ###    #    ###   ###    #     #                       #   ",
        "                                                                    #                           ",
        "                                                                   #                            ",
    },
    {
        " ###    #   ####   #### ####  ##### #####  #### #   #  ###      # #   # #     #   # #   #  ###  ",
        "#   #  # #  #   # #     #   # #     #     #     #   #   #       # #  #  #     ## ## ##  # #   # ",
        "# ### #   # #   # #     #   # #     #     #     #   #   #       # # #   #     # # # ##  # #   # ",
        "# # # #   # ####  #     #   # ####  ####  #  ## #####   #       # ##    #     #   # # # # #   # ",
        "# ### ##### #   # #     #   # #     #     #   # #   #   #       # # #   #     #   # #  ## #   # ",
        "#     #   # #   # #     #   # #     #     #   # #   #   #   #   # #  #  #     #   # #  ## #   # ",
        " ###  #   # ####   #### ####  ##### #      #### #   #  ###   ###  #   # ##### #   # #   #  ###  ",
        "                                                                                                ",
        "                                                                                                ",
    },
    {
        "####   ###  ####   #### ##### #   # #   # #   # #   # #   # #####   ##  #      ##     #         ",
        "#   # #   # #   # #       #   #   # #   # #   # #   # #   #     #   #    #      #    # #        ",
        "#   # #   # #   # #       #   #   # #   # #   #  # #   # #     #    #    #      #               ",
        "####  #   # ####   ###    #   #   #  # #  #   #   #     #     #     #     #     #               ",
        "#     #   # #  #      #   #   #   #  # #  # # #  # #    #    #      #      #    #               ",
        "#     #   # #   #     #   #   #   #   #   ## ## #   #   #   #       #      #    #               ",
        "#      ###  #   # ####    #    ###    #   #   # #   #   #   #####   ##      #  ##               ",
        "         ##                                                                               ##### ",
        "                                                                                                ",
    },
    {
        " #          #               #         ###       #       #      #  #      ##                     ",
        "  #         #               #        #          #                 #       #                     ",
        "       ###  ####   ####  ####  ###  ####   #### ####   ##     ##  #   #   #   ####  ####   ###  ",
        "          # #   # #     #   # #   #  #    #   # #   #   #      #  #  #    #   # # # #   # #   # ",
        "       #### #   # #     #   # #####  #    #   # #   #   #      #  ###     #   # # # #   # #   # ",
        "      #   # #   # #     #   # #      #    #   # #   #   #      #  #  #    #   # # # #   # #   # ",
        "       #### ####   ####  ####  ####  #     #### #   #  ###     #  #   #    ## # # # #   #  ###  ",
        "                                              #                #                                ",
        "                                           ###               ##                                 ",
    },
    {
        "                         #                                           ##   #   ##                ",
        "                         #                                          #     #     #               ",
        "####   #### # ###  #### ####  #   # #   # #   # #   # #   # #####   #     #     #    #          ",
        "#   # #   # ##    #      #    #   # #   # #   #  # #  #   #    #   #      #      #  # # #       ",
        "#   # #   # #      ###   #    #   #  # #  # # #   #   #   #   #     #     #     #      #        ",
        "#   # #   # #         #  #    #   #  # #  # # #  # #  #   #  #      #     #     #               ",
        "####   #### #     ####    ###  ####   #    # #  #   #  #### #####    ##   #   ##          # # # ",
        "#         #                                               #               #                     ",
        "#         #                                            ###                                      ",
    },
};

bool glyph_has_ink(char glyph, int x, int y) {
    int index = glyph - ' ';
    return strips[index / GLYPHS_PER_STRIP][y][index % GLYPHS_PER_STRIP * GLYPH_WIDTH + x] != ' ';
}

// The letters from U+00C0 to U+017F without their accents.
static const char unaccented[] = "AAAAAAACEEEEIIIIDNOOOOOxOUUUUY?saaaaaaaceeeeiiiidnooooo?ouuuuy?y"
                                 "AaAaAaCcCcCcCcDdDdEeEeEeEeEeGgGgGgGgHh?\?IiIiIiIiIi?\?JjKk?LlLlLl?"
                                 "\?LlNnNnNn?\??OoOoOoOoRrRrRrSsSsSsSsTtTt?\?UuUuUuUuUuUuWwYyYZzZzZz?";

// 0 for an accent that is a character of its own.
static char glyph_for(const unsigned char *bytes, int length) {
    if (length == 1) return (char)(*bytes >= ' ' && *bytes <= '~' ? *bytes : '?');
    int code = length == 2 && *bytes >> 5 == 6 ? (*bytes & 0x1f) << 6 | (bytes[1] & 0x3f) : 0;
    if (code >= 0x300 && code < 0x370) return 0;
    return (char)(code >= 0xc0 && code < 0x180 ? unaccented[code - 0xc0] : '?');
}

// Returns the new count. A full text makes room behind its first half.
static int append(char *glyphs, int count, int most, char glyph) {
    if (count == most) {
        count--;
        memmove(glyphs + most / 2, glyphs + most / 2 + 1, (size_t)(count - most / 2));
        glyphs[most / 2] = ELLIPSIS;
    }
    glyphs[count] = glyph;
    return count + 1;
}

void to_glyphs(const char *text, char *glyphs, int most) {
    int count = 0;
    bool has_letter = false, has_unknown = false;
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = 1;
        while (*next >= 0xc0 && length < 4 && next[length] >> 6 == 2) length++;
        char glyph = glyph_for(next, length);
        bool is_sharp_s = length == 2 && next[0] == 0xc3 && next[1] == 0x9f;
        if (glyph) count = append(glyphs, count, most, glyph);
        if (is_sharp_s) count = append(glyphs, count, most, glyph);
        has_letter |= isalpha((unsigned char)glyph) != 0;
        has_unknown |= glyph == '?';
        next += length;
    }
    glyphs[has_unknown && !has_letter ? 0 : count] = '\0';
}

#include "core/text.h"

#include "os/locale.h"

// 0 unless the bytes are one character of UTF-8 in its shortest form.
static int decode(const unsigned char *bytes, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *bytes < 0x80 ? 1 : *bytes < 0xC0 ? 0 : *bytes < 0xE0 ? 2 : *bytes < 0xF0 ? 3 : 4;
    *code = length == 1 ? *bytes : *bytes & 0xFFu >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code >= least[length] && *code <= 0x10FFFF && !is_surrogate ? length : 0;
}

// The last two ranges end a line, or turn the direction of the text after them.
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

char *vg_make_printable(char *text) {
    for (unsigned char *next = (unsigned char *)text; next && *next;) {
        uint32_t code;
        int length = decode(next, &code);
        if (length > 0 && !is_control(code))
            next += length;
        else
            *next++ = '?';
    }
    return text;
}

vg_shown_name vg_show_name(const char *name) {
    vg_shown_name shown;
    snprintf(shown.text, sizeof shown.text, "%s", name);
    vg_make_printable(shown.text);
    return shown;
}

void vg_format_message(char *text, size_t capacity, const char *format, va_list arguments) {
    vg_saved_locale before = vg_enter_c_locale();
    vsnprintf(text, capacity, format, arguments);
    vg_leave_locale(before);
    vg_make_printable(text);
}

void vg_print(FILE *stream, const char *format, ...) {
    vg_saved_locale before = vg_enter_c_locale();
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stream, format, arguments);
    va_end(arguments);
    vg_leave_locale(before);
}

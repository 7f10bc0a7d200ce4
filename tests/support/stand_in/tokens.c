// Splits PTX into words, strings and punctuation, in place.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/stand_in/device.h"
#include "tests/support/stand_in/parser.h"

void reject(parser *p, const char *format, ...) {
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments); // NOLINT(clang-analyzer-valist.*): started above
    va_end(arguments);
    stand_in_report(0, "PTX line %d: %s", p->next.line, reason);
    longjmp(p->failed, 1);
}

static size_t capacity_for(int count) {
    return count <= 16 ? 16 : (size_t)1 << (32 - __builtin_clz((unsigned)count - 1));
}

void *grown(void *array, int count, int more, size_t element_bytes) {
    if (array && capacity_for(count + more) == capacity_for(count)) return array;
    return must_exist(realloc(array, capacity_for(count + more) * element_bytes));
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool in_word(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '.' || c == '%' || c == '_' || c == '$';
}

static const char *after_blanks(const char *at, int *line) {
    for (;;) {
        if (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n') {
            *line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at = strchrnul(at, '\n');
        } else if (at[0] == '/' && at[1] == '*') {
            for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++) *line += *at == '\n';
            if (*at) at += 2;
        } else {
            return at;
        }
    }
}

token take(parser *p) {
    token taken = p->next;
    if (!*taken.text) reject(p, "the text ends too early");
    const char *start = after_blanks(taken.text + taken.length, &p->next.line), *end = start;
    while (in_word(*end) || (end[0] == ':' && end[1] == ':')) end += *end == ':' ? 2 : 1;
    if (*start == '"') end = strchrnul(start + 1, '"');
    if (*end && (end == start || *start == '"')) end++;
    p->next.text = start;
    p->next.length = (int)(end - start);
    return taken;
}

bool accept(parser *p, const char *text) {
    if (!is(p->next, text)) return false;
    take(p);
    return true;
}

void expect(parser *p, const char *text) {
    if (!accept(p, text)) reject(p, "expected '%s' but found '%.*s'", text, p->next.length, p->next.text);
}

void skip_line(parser *p) {
    for (int line = p->next.line; *p->next.text && p->next.line == line;) take(p);
}

void skip_braces(parser *p) {
    int depth = 0;
    do {
        char first = *take(p).text;
        depth += (first == '{') - (first == '}');
    } while (depth > 0);
}

bool at_number(const parser *p) {
    return is_digit(*p->next.text) || *p->next.text == '-';
}

static uint64_t float_bits(double value, ptx_type type) {
    uint64_t bits = 0;
    if (type == F64) memcpy(&bits, &value, sizeof value);
    if (type == F32) memcpy(&bits, &(float){(float)value}, sizeof(float));
    return bits;
}

uint64_t take_number(parser *p, ptx_type type) {
    bool negative = accept(p, "-");
    token word = take(p);
    if (!is_digit(*word.text)) reject(p, "expected a number but found '%.*s'", word.length, word.text);
    int prefix = word.text[0] == '0' ? word.text[1] | 32 : 0;
    if (prefix != 'f' && prefix != 'd') {
        if (is_float(type)) return float_bits(strtod(word.text, NULL) * (negative ? -1 : 1), type);
        uint64_t value = strtoull(word.text, NULL, 0);
        return negative ? -value : value;
    }
    uint64_t bits = strtoull(word.text + 2, NULL, 16) ^ (uint64_t)negative << (prefix == 'f' ? 31 : 63);
    if (type != (prefix == 'f' ? F64 : F32)) return bits;
    float single;
    double twice;
    memcpy(&single, &bits, sizeof single);
    memcpy(&twice, &bits, sizeof twice);
    return float_bits(prefix == 'f' ? single : twice, type);
}

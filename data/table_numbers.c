// Numbers as spreadsheets write them. "1,5" and "1.234,5" have a decimal comma, and "1,234.5" has a point. But
// "1,234" may have either, so the mark is chosen for a whole column, as the one that all of its cells allow.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/case_table.h"
#include "os/locale.h"

enum { LONGEST_NUMBER = 64 };
static const char digits[] = "0123456789";

// The bytes of a mark between thousands: the other decimal mark, an apostrophe, or one of three spaces.
static size_t grouping_at(const char *text, char mark) {
    const char *const groupings[] = {mark == '.' ? "," : ".", "'", " ", "\xC2\xA0", "\xE2\x80\xAF"};
    for (size_t i = 0; i < sizeof groupings / sizeof *groupings; i++) {
        const size_t length = strlen(groupings[i]);
        if (strncmp(text, groupings[i], length) == 0 && strspn(text + length, digits) == 3) return length;
    }
    return 0;
}

// NaN unless the whole text is a number that f32 holds. The caller is in the C locale.
static double number_in(const char *text, char mark) {
    char plain[LONGEST_NUMBER + 1], *end = plain;
    if (strlen(text) > LONGEST_NUMBER) return NAN;
    const bool has_minus_sign = strncmp(text, "\xE2\x88\x92", 3) == 0;
    if (has_minus_sign || *text == '-') *end++ = '-';
    text += has_minus_sign ? 3 : *text == '-' || *text == '+';
    const size_t leading = strspn(text, digits);
    const bool may_group = leading >= 1 && leading <= 3 && *text != '0';
    for (size_t run = leading, skip = 1; skip; run = 3) {
        memcpy(end, text, run);
        end += run;
        text += run;
        skip = may_group ? grouping_at(text, mark) : 0;
        text += skip;
    }
    for (; *text; text++) {
        if (*text != mark && !strchr("0123456789eE+-", *text)) return NAN;
        *end++ = (char)(*text == mark ? '.' : *text);
    }
    *end = '\0';
    if (strspn(plain, "+-") > (size_t)(*plain == '-')) return NAN;
    const double value = strtod(plain, &end);
    return end > plain && !*end && fabs(value) <= FLT_MAX ? value + 0.0 : NAN;
}

bool vg_read_numbers(const vg_case_table *table, int column, const vg_table_row *const *rows, int64_t count,
                     char mark, vg_task task, double *values) {
    const vg_saved_locale before = vg_enter_c_locale();
    int64_t with_point = 0, with_comma = 0, differing = -1, odd = -1;
    for (int64_t i = 0; i < count; i++) {
        const char *text = vg_cell_of_row(rows[i], column);
        const double point = number_in(text, '.'), comma = number_in(text, ',');
        with_point += !isnan(point);
        with_comma += !isnan(comma);
        // Where commas separate the cells, a point is never one between thousands.
        if (differing < 0 && fabs(point - comma) > 0 && (table->separator != ',' || strchr(text, ',')))
            differing = i;
    }
    const char chosen = (char)(mark ? mark : with_comma > with_point ? ',' : '.');
    for (int64_t i = count - 1; i >= 0; i--) {
        values[i] = number_in(vg_cell_of_row(rows[i], column), chosen);
        if (isnan(values[i])) odd = i;
    }
    vg_leave_locale(before);
    const char *heading = vg_cell_of_row(&table->header, column);
    const int64_t numbers = chosen == '.' ? with_point : with_comma;
    if (odd >= 0 && (task == VG_TASK_REGRESSION || (!task && 2 * numbers > count)))
        vg_fail(table->ctx, VG_ERROR_FORMAT, "%s, line %d: \"%s\" in the column \"%s\" is no number%s%s",
                table->path, rows[odd]->line, vg_cell_of_row(rows[odd], column), heading,
                chosen == ',' ? " with a decimal comma" : "",
                task ? "" : ", unlike most others; mend it, or add --task classification");
    if (odd < 0 && !mark && with_point == with_comma && differing >= 0)
        vg_fail(
            table->ctx, VG_ERROR_FORMAT,
            "%s, line %d: \"%s\" in the column \"%s\" may have a decimal mark or one between thousands; add "
            "--decimal point or --decimal comma",
            table->path, rows[differing]->line, vg_cell_of_row(rows[differing], column), heading);
    return odd < 0 && vg_ok(table->ctx);
}

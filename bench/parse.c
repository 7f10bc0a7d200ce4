#include "bench/parse.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool parse_numbers(const char *text, int count, int64_t least, int64_t *numbers) {
    for (int i = 0; i < count; i++) {
        if (!isdigit((unsigned char)*text)) return false;
        char *end;
        numbers[i] = strtoll(text, &end, 10);
        if (numbers[i] < least || numbers[i] > LARGEST_NUMBER || *end != (i + 1 < count ? 'x' : '\0'))
            return false;
        text = end + 1;
    }
    return true;
}

number_form describe_numbers(int count, int64_t least) {
    number_form form;
    snprintf(form.text, sizeof form.text, "%s from %" PRId64 " to %d",
             count == 1 ? "a whole number" : "DxHxW with whole numbers", least, LARGEST_NUMBER);
    return form;
}

bool parse_argument(const char *name, const char *text, int count, int64_t *numbers) {
    if (parse_numbers(text, count, 1, numbers)) return true;
    fprintf(stderr, "vg-bench: %s must be %s, but is \"%s\"\n", name, describe_numbers(count, 1).text, text);
    return false;
}

// Strict readers for the numbers in arguments and shape files.
#ifndef VG_BENCH_PARSE_H
#define VG_BENCH_PARSE_H

#include <stdbool.h>
#include <stdint.h>

// The library's limit on a convolution's options. Products of two such numbers cannot overflow.
enum { LARGEST_NUMBER = 1 << 24 };

// Reads `count` whole numbers joined by 'x', such as "40x56x40". False unless `text` is exactly that, with each
// number from `least` to LARGEST_NUMBER.
bool parse_numbers(const char *text, int count, int64_t least, int64_t *numbers);

// What parse_numbers wants, in words for an error message.
typedef struct number_form {
    char text[80];
} number_form;
number_form describe_numbers(int count, int64_t least);

// Like parse_numbers for positive numbers on the command line; says on stderr what is wrong.
bool parse_argument(const char *name, const char *text, int count, int64_t *numbers);

#endif

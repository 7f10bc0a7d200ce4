// Reads a subcommand's arguments by a table, which is also its --help.
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "program.h"

enum { NO_FOLD = -1, NO_PRECISION = -1 };

// The values of a flag that may be repeated.
typedef struct text_list {
    const char *items[64];
    int count;
} text_list;

// Just one of the pointers is set. A table ends with an empty flag.
typedef struct flag {
    const char *name, *placeholder, *help;
    bool *on;
    const char **text;
    int64_t *whole, least, most;
    double *positive;
    double *numbers; // `most` of them, separated by "x" or commas
    int64_t *patch;
    int64_t *fold;  // "all" gives NO_FOLD
    int *precision; // a vg_precision, by its name
    text_list *list;
    bool required;   // for text
    bool above_zero; // for numbers
} flag;

typedef struct syntax {
    const char *operands; // their names
    int least, most;      // how many there may be
    const char *description, *examples;
    const flag *flags[5]; // may be NULL
} syntax;

typedef struct arguments {
    char **operands;
    int count;
    bool json;
} arguments;

// Exits after --help, and with status 2 after a mistake.
arguments read_arguments(int argc, char **argv, const syntax *rules);

#endif

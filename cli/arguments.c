#include "arguments.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_FLAGS = 56, FIRST_CODE = 256 };

static _Noreturn void print_help(const char *command, const syntax *rules, const flag *flags) {
    printf("usage: voxgrad %s %s%s", command, rules->operands, *rules->operands ? " " : "");
    for (const flag *f = flags; f->name; f++)
        if (f->required) printf("--%s %s ", f->name, f->placeholder);
    printf("[options]\n%s\n\n", rules->description);
    for (const flag *f = flags; f->name; f++)
        printf("  --%s %-*s %s\n", f->name, 19 - (int)strlen(f->name), f->placeholder, f->help);
    printf("\nExamples:\n%s", rules->examples);
    exit(fflush(stdout) == 0 ? 0 : 1);
}

static _Noreturn void mistake(const char *command, const char *what, const char *detail) {
    fprintf(stderr, "voxgrad %s: %s%s; see voxgrad %s --help\n", command, what, printable(detail).text,
            command);
    exit(2);
}

static void read_numbers(const char *option, const flag *f) {
    char *rest = optarg;
    for (int64_t i = 0; i < f->most; i++, rest++) {
        // strtod would take the x of "0x1" for hexadecimal.
        char number[64], *end;
        size_t length = strcspn(rest, "x,");
        snprintf(number, sizeof number, "%.*s", (int)length, rest);
        f->numbers[i] = strtod(number, &end);
        rest += length;
        if (end == number || *end || !isfinite(f->numbers[i]) || !*rest != (i + 1 == f->most))
            refuse(option, f->placeholder, optarg);
        if (f->above_zero && f->numbers[i] <= 0) refuse(option, "positive numbers", optarg);
    }
}

static int read_precision(const char *option) {
    for (int precision = 0; vg_precision_name((vg_precision)precision); precision++)
        if (strcasecmp(optarg, vg_precision_name((vg_precision)precision)) == 0) return precision;
    refuse(option, "f32, tf32 or mixed", optarg);
}

static void take_value(const flag *f) {
    char option[32];
    snprintf(option, sizeof option, "--%s", f->name);
    if (f->on) *f->on = true;
    if ((f->text || f->list) && !*optarg) refuse(option, f->placeholder, optarg);
    if (f->text) *f->text = optarg;
    if (f->list && f->list->count == sizeof f->list->items / sizeof *f->list->items)
        refuse(option, "at most 64 values", optarg);
    if (f->list) f->list->items[f->list->count++] = optarg;
    if (f->whole) *f->whole = whole_number(option, f->least, f->most);
    if (f->positive) *f->positive = positive_number(option);
    if (f->numbers) read_numbers(option, f);
    if (f->patch) read_patch(f->patch);
    if (f->precision) *f->precision = read_precision(option);
    if (f->fold) *f->fold = strcmp(optarg, "all") == 0 ? NO_FOLD : whole_number(option, 0, 1000000);
}

arguments read_arguments(int argc, char **argv, const syntax *rules) {
    flag flags[MOST_FLAGS] = {0};
    int count = 0;
    for (int table = 0; table < 5; table++)
        for (const flag *f = rules->flags[table]; f && f->name; f++) flags[count++] = *f;
    bool json = false;
    flags[count++] = (flag){"json", "", "print the result as JSON", .on = &json};
    struct option options[MOST_FLAGS + 1] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < count; i++)
        options[i + 1] =
            (struct option){flags[i].name, flags[i].on ? no_argument : required_argument, NULL, FIRST_CODE + i};

    const char *command = argv[0];
    for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (code == 'h') print_help(command, rules, flags);
        // Within a word of short options such as -out, optind has not moved on.
        if (code == '?' && optopt && optopt < FIRST_CODE && optopt != 'h')
            mistake(command, "options start with two dashes; unknown option -", (char[]){(char)optopt, '\0'});
        if (code < FIRST_CODE)
            mistake(command, code == ':' ? "a value must follow " : "unknown option ", argv[optind - 1]);
        take_value(&flags[code - FIRST_CODE]);
    }
    arguments given = {argv + optind, argc - optind, json};
    if (given.count < rules->least) mistake(command, "needs ", rules->operands);
    if (given.count > rules->most) mistake(command, "one argument too many: ", given.operands[rules->most]);
    for (const flag *f = flags; f->name; f++)
        if (f->required && !*f->text) mistake(command, "needs --", f->name);
    return given;
}

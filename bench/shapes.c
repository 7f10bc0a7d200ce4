#include "bench/shapes.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/parse.h"

static const char BLANKS[] = " \t\r\n", BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

typedef struct place {
    const char *path;
    long line;
} place;

__attribute__((format(printf, 2, 3))) static void complain(place at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%ld: ", at.path, at.line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

static bool parse_columns(place at, char *text, conv_shape *shape) {
    const struct {
        const char *name;
        int count, least;
        int64_t *numbers;
    } columns[] = {
        {"batch", 1, 1, &shape->batch},       {"cin", 1, 1, &shape->in_channels},
        {"cout", 1, 1, &shape->out_channels}, {"input", 3, 1, shape->input},
        {"kernel", 3, 1, shape->kernel},      {"stride", 3, 1, shape->stride},
        {"pad", 3, 0, shape->padding},        {"dilation", 3, 1, shape->dilation},
        {"groups", 1, 1, &shape->groups},
    };
    char *rest, *word = strtok_r(text, BLANKS, &rest);
    if (snprintf(shape->name, sizeof shape->name, "%s", word) >= (int)sizeof shape->name) {
        complain(at, "the name is longer than %zu bytes", sizeof shape->name - 1);
        return false;
    }
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++) {
        word = strtok_r(NULL, BLANKS, &rest);
        if (word && parse_numbers(word, columns[i].count, columns[i].least, columns[i].numbers)) continue;
        if (word)
            complain(at, "%s must be %s, but is \"%s\"", columns[i].name,
                     describe_numbers(columns[i].count, columns[i].least).text, word);
        else
            complain(at, "the line ends before its %s column", columns[i].name);
        return false;
    }
    word = strtok_r(NULL, BLANKS, &rest);
    if (word) complain(at, "\"%s\" follows groups, which is the last column", word);
    return !word;
}

static bool derive_output(place at, conv_shape *shape) {
    if (shape->in_channels % shape->groups || shape->out_channels % shape->groups) {
        complain(at, "groups must divide both cin and cout");
        return false;
    }
    for (int axis = 0; axis < 3; axis++) {
        int64_t span = shape->dilation[axis] * (shape->kernel[axis] - 1) + 1;
        int64_t slack = shape->input[axis] + 2 * shape->padding[axis] - span;
        if (slack < 0) {
            complain(at, "the dilated kernel is larger than the padded input along %c", "DHW"[axis]);
            return false;
        }
        shape->output[axis] = slack / shape->stride[axis] + 1;
    }
    return true;
}

// Appends the line's shape, unless it is blank or a comment.
static bool read_line(place at, char *text, size_t length, conv_shape **shapes, int *count) {
    if (strlen(text) != length) {
        complain(at, "the line holds a zero byte; the file must be ASCII or UTF-8 text");
        return false;
    }
    if (at.line == 1 && strstr(text, BYTE_ORDER_MARK) == text) text += strlen(BYTE_ORDER_MARK);
    text[strcspn(text, "#")] = '\0';
    if (!text[strspn(text, BLANKS)]) return true;

    conv_shape shape = {0};
    if (!parse_columns(at, text, &shape) || !derive_output(at, &shape)) return false;
    conv_shape *grown = realloc(*shapes, ((size_t)*count + 1) * sizeof shape);
    if (!grown) {
        complain(at, "out of memory");
        return false;
    }
    grown[(*count)++] = shape;
    *shapes = grown;
    return true;
}

conv_shape *read_shapes(const char *path, int *count) {
    FILE *file = fopen(path, "r");
    conv_shape *shapes = NULL;
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length;
    bool well_formed = true;
    *count = 0;
    for (long line = 1; file && well_formed && (length = getline(&text, &capacity, file)) >= 0; line++)
        well_formed = read_line((place){path, line}, text, (size_t)length, &shapes, count);

    bool readable = file && !ferror(file);
    if (!readable)
        fprintf(stderr, "%s: %s\n", path, strerror(errno));
    else if (well_formed && !shapes)
        fprintf(stderr, "%s: the file lists no convolution\n", path);
    if (file) fclose(file);
    free(text);
    if (readable && well_formed) return shapes;
    free(shapes);
    return NULL;
}

void print_conv_times(const conv_shape *shape, double forward_ms, double input_grad_ms, double weight_grad_ms) {
    printf("%s %.4f %.4f %.4f\n", shape->name, forward_ms, input_grad_ms, weight_grad_ms);
    fflush(stdout);
}

// Writes ONNX files from a few lines of text, without the library's own writer. Needs no test framework, and
// takes any text, so that a fuzzer can use it. Lines end with ';':
//
//   opset 11                       20 if left out
//   in x f32 1,2,?,?,?             an input; ? is a symbol, and the shape . is a scalar
//   out y                          an output, which may have a type and a shape too
//   info y f32 1,2                 the shape of a value in between
//   w conv.weight f32 4,2,3,3,3    an initializer with values between -0.5 and 0.5
//   w sizes i64 3 0,8,-1           or with these, of which the last repeats
//   list scale f32 2 1,2           the same, stored as a list of numbers instead of raw bytes
//   ext big f32 4 data.bin 16      one in another file, at that offset
//   meta key text
//   y,z = Split x #1,1 axis:1      a node
//
// The types are f16 (whose values are given as bits), f32, f64, u8, bool, i16, i32, i64, or ONNX's number. A
// node's operand may be _ for none, #1,2 for an i64 vector, %1 for an i64 scalar or $0.5 for an f32 scalar.
// Attributes are name:1, name=1,2, name~0.5 and name'text. An operator of another domain is domain/Name.
#ifndef VG_TESTS_PROGRAM_ONNX_FILES_H
#define VG_TESTS_PROGRAM_ONNX_FILES_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "voxgrad/voxgrad.h"

// What does not fit is dropped.
typedef struct proto {
    size_t size;
    unsigned char data[1 << 16];
} proto;

// The bodies of messages that are being built, by depth. They are too large for the stack of a thread.
static inline proto *fresh_proto(int depth) {
    static proto levels[7];
    levels[depth].size = 0;
    return &levels[depth];
}

static inline void proto_raw(proto *p, const void *data, size_t size) {
    if (size > sizeof p->data - p->size) return;
    memcpy(p->data + p->size, data, size);
    p->size += size;
}

static inline void proto_varint(proto *p, uint64_t value) {
    do {
        unsigned char byte = (unsigned char)((value & 0x7F) | (value > 0x7F ? 0x80 : 0));
        proto_raw(p, &byte, 1);
    } while (value >>= 7);
}

static inline void proto_int(proto *p, unsigned field, int64_t value) {
    proto_varint(p, field << 3);
    proto_varint(p, (uint64_t)value);
}

static inline void proto_bytes(proto *p, unsigned field, const void *data, size_t size) {
    proto_varint(p, field << 3 | 2);
    proto_varint(p, size);
    proto_raw(p, data, size);
}

static inline void proto_text(proto *p, unsigned field, const char *text) {
    proto_bytes(p, field, text, strlen(text));
}

static inline void proto_nest(proto *p, unsigned field, const proto *inner) {
    proto_bytes(p, field, inner->data, inner->size);
}

static inline void proto_pair(proto *p, unsigned field, const char *key, const char *text) {
    proto *pair = fresh_proto(6);
    proto_text(pair, 1, key);
    proto_text(pair, 2, text);
    proto_nest(p, field, pair);
}

// ---- Words ----

// Cuts the text up to the next `separator` off the front; "" at the end.
static inline char *cut_word(char **text, char separator) {
    char *word = *text + strspn(*text, " \n"), *end = strchr(word, separator);
    *text = end ? end + 1 : word + strlen(word);
    if (end) *end = '\0';
    return word;
}

static inline int64_t onnx_type_named(const char *name) {
    static const char *const names[] = {"",    "f32", "u8",  "i8",   "u16", "i16",
                                        "i32", "i64", "str", "bool", "f16", "f64"};
    for (int type = 0; type < VG_COUNT_OF(names); type++)
        if (strcmp(name, names[type]) == 0) return type;
    return strtoll(name, NULL, 10);
}

static inline char *listed_sizes(char *word) {
    return word + (*word == '.');
}

// ---- Tensors ----

static inline void proto_element(proto *p, int64_t type, const char *word, int64_t index, bool in_list) {
    double real = *word ? strtod(word, NULL) : sin(1.7 * (double)index * (double)(index + 3) + 0.4) / 2;
    float narrow = (float)real;
    int64_t whole = strtoll(word, NULL, 0);
    size_t size = type == 7 ? 8 : type == 6 ? 4 : type == 4 || type == 5 || type == 10 || type == 16 ? 2 : 1;
    if (type == 1)
        proto_raw(p, &narrow, sizeof narrow);
    else if (type == 11)
        proto_raw(p, &real, sizeof real);
    else if (in_list)
        proto_varint(p, (uint64_t)whole);
    else
        proto_raw(p, &whole, size);
}

static inline void proto_tensor(proto *graph, const char *kind, const char *name, int64_t type, char *sizes,
                                char *rest) {
    proto *tensor = fresh_proto(3), *values = fresh_proto(4);
    int64_t count = 1;
    while (*sizes) {
        int64_t size = strtoll(cut_word(&sizes, ','), NULL, 10);
        proto_int(tensor, 1, size);
        count = vg_min(vg_saturating_mul(count, vg_max(size, 0)), 1 << 13);
    }
    proto_int(tensor, 2, type);
    proto_text(tensor, 8, name);
    if (strcmp(kind, "ext") == 0) {
        proto_pair(tensor, 13, "location", cut_word(&rest, ' '));
        if (*rest) proto_pair(tensor, 13, "offset", rest);
        proto_int(tensor, 14, 1);
    } else {
        bool in_list = strcmp(kind, "list") == 0;
        const char *word = "";
        for (int64_t i = 0; i < count; i++) {
            if (*rest) word = cut_word(&rest, ',');
            proto_element(values, type, word, i + (int64_t)(graph->size % 1000), in_list);
        }
        proto_nest(tensor, !in_list ? 9 : type == 1 ? 4 : type == 11 ? 10 : type == 7 ? 7 : 5, values);
    }
    proto_nest(graph, 5, tensor);
}

static inline void proto_port(proto *graph, unsigned field, char *line) {
    proto *info = fresh_proto(2), *type = fresh_proto(3), *tensor = fresh_proto(4), *shape = fresh_proto(5);
    proto_text(info, 1, cut_word(&line, ' '));
    proto_int(tensor, 1, onnx_type_named(cut_word(&line, ' ')));
    bool has_shape = *line;
    for (line = listed_sizes(line); *line;) {
        proto *dim = fresh_proto(6);
        const char *size = cut_word(&line, ',');
        if (*size == '?')
            proto_text(dim, 2, "open");
        else
            proto_int(dim, 1, strtoll(size, NULL, 10));
        proto_nest(shape, 1, dim);
    }
    if (has_shape) proto_nest(tensor, 2, shape);
    proto_nest(type, 1, tensor);
    proto_nest(info, 2, type);
    proto_nest(graph, field, info);
}

// ---- Nodes ----

static inline void proto_attribute(proto *node, char *word, char *mark) {
    proto *attribute = fresh_proto(3);
    char kind = *mark, *rest = mark + 1;
    *mark = '\0';
    proto_text(attribute, 1, word);
    if (kind == '\'') proto_text(attribute, 4, rest);
    if (kind == ':') proto_int(attribute, 3, strtoll(rest, NULL, 10));
    while (kind == '=' && *rest) proto_int(attribute, 8, strtoll(cut_word(&rest, ','), NULL, 10));
    if (kind == '~') {
        proto_varint(attribute, 2 << 3 | 5);
        proto_element(attribute, 1, rest, 0, false);
    }
    proto_int(attribute, 20, kind == '~' ? 1 : kind == ':' ? 2 : kind == '=' ? 7 : 3);
    proto_nest(node, 5, attribute);
}

static inline void proto_operand(proto *graph, proto *node, char *word) {
    if (!*word || !strchr("#%$", *word)) {
        proto_text(node, 1, strcmp(word, "_") == 0 ? "" : word);
        return;
    }
    char name[32], length[32] = "";
    int count = word[1] != '\0';
    for (const char *c = word; *c; c++) count += *c == ',';
    snprintf(name, sizeof name, "val_%zu", graph->size);
    if (*word == '#') snprintf(length, sizeof length, "%d", count);
    proto_tensor(graph, "w", name, *word == '$' ? 1 : 7, length, word + 1);
    proto_text(node, 1, name);
}

static inline void proto_node(proto *graph, char *outputs, char *line) {
    proto *node = fresh_proto(2);
    while (*outputs) proto_text(node, 2, cut_word(&outputs, ','));
    cut_word(&line, ' ');
    char *op = cut_word(&line, ' ');
    if (strchr(op, '/')) proto_text(node, 7, cut_word(&op, '/'));
    proto_text(node, 4, op);
    while (*line) {
        char *word = cut_word(&line, ' '), *mark = strstr(word, "::") ? NULL : strpbrk(word, ":=~'");
        if (mark)
            proto_attribute(node, word, mark);
        else if (*word)
            proto_operand(graph, node, word);
    }
    proto_nest(graph, 1, node);
}

// The bytes last until the next call.
static inline const proto *onnx_bytes(const char *description) {
    static char copy[1 << 14];
    snprintf(copy, sizeof copy, "%s", description);
    proto *model = fresh_proto(0), *graph = fresh_proto(1);
    int64_t opset = 20;
    proto_int(model, 1, 9);
    for (char *text = copy; *text;) {
        char *line = cut_word(&text, ';'), *first = cut_word(&line, ' ');
        if (*line == '=') {
            proto_node(graph, first, line);
        } else if (strcmp(first, "opset") == 0) {
            opset = strtoll(line, NULL, 10);
        } else if (strcmp(first, "in") == 0 || strcmp(first, "out") == 0 || strcmp(first, "info") == 0) {
            proto_port(graph, first[0] == 'o' ? 12 : first[2] ? 13 : 11, line);
        } else if (*first) {
            const char *name = cut_word(&line, ' '), *type = cut_word(&line, ' ');
            char *sizes = listed_sizes(cut_word(&line, ' '));
            if (strcmp(first, "meta") == 0)
                proto_pair(model, 14, name, type);
            else
                proto_tensor(graph, first, name, onnx_type_named(type), sizes, line);
        }
    }
    proto_nest(model, 7, graph);
    proto *entry = fresh_proto(2);
    proto_int(entry, 2, opset);
    proto_nest(model, 8, entry);
    return model;
}

static inline bool write_onnx(const char *path, const char *description) {
    const proto *model = onnx_bytes(description);
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(model->data, 1, model->size, file) == model->size;
    return file && fclose(file) == 0 && written;
}

// A small segmentation network as PyTorch exports it: two levels, a group norm, SiLU, PReLU and three classes.
#define SAMPLE_NETWORK                                                                                     \
    "in x f32 1,1,4,4,4; w stem.weight f32 4,1,3,3,3; w stem.bias f32 4; w ones f32 2 1; w zeros f32 2 0;" \
    "w onnx::Mul_7 f32 4,1,1,1; w onnx::Add_8 f32 4,1,1,1; w down.weight f32 6,4,2,2,2; w act.weight f32 " \
    "6,1,1,1;"                                                                                             \
    "w up.weight f32 6,4,2,2,2; w head.weight f32 3,8,1,1,1; w head.bias f32 3;"                           \
    "a = Conv x stem.weight stem.bias pads=1,1,1,1,1,1; b = Reshape a #0,2,-1;"                            \
    "c = InstanceNormalization b ones zeros; s = Shape a; d = Reshape c s; e = Mul d onnx::Mul_7;"         \
    "f = Add e onnx::Add_8; g = Sigmoid f; h = Mul f g; i = Conv h down.weight strides=2,2,2;"             \
    "j = PRelu i act.weight; k = ConvTranspose j up.weight strides=2,2,2; l = Concat k h axis:1;"          \
    "y = Conv l head.weight head.bias; out y f32 1,3,4,4,4;"

#define SAMPLE_CLASSIFIER                                                                                \
    "in x f32 1,1,4,4,4; w stem.weight f32 4,1,3,3,3; w fc.weight f32 2,4; w fc.bias f32 2; a = Conv x " \
    "stem.weight;"                                                                                       \
    "b = GlobalAveragePool a; c = Flatten b; y = Gemm c fc.weight fc.bias transB:1; out y f32 1,2;"

#endif

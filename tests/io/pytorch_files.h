// Makes the files that torch.save would, without Python: for the reader's tests, its faults and its fuzzer.
#ifndef VG_TESTS_IO_PYTORCH_FILES_H
#define VG_TESTS_IO_PYTORCH_FILES_H

#include <stdlib.h>
#include <string.h>

#include "io/zip/zip.h"
#include "voxgrad/pytorch.h"

// A pickle is assembled from words that are separated by spaces:
//
//   'text             pushes a text
//   -12               pushes an integer
//   @module:name      pushes a global
//   x8902             these bytes, in hexadecimal
//   anything else     its characters, which are opcodes: ( mark, t tuple, ) empty tuple, ] list, } dict,
//                     a append, e appends, s set item, u set items, R call, b set state, Q persistent id, N
//                     None
#define PICKLE(words) "x8002 " words " ."
#define TUPLE(items) " ( " items " t "
#define LIST(items) " ] ( " items " e "
#define DICT(items) " } ( " items " u "
#define CALL(function, arguments) " @" function TUPLE(arguments) "R "
#define ORDERED_DICT(items) CALL("collections:OrderedDict", "") "( " items " u "
#define OBJECT(type, attributes) " @" type " ) x81" DICT(attributes) "b "
#define STORAGE(type, key, count) TUPLE("'storage @torch:" type "Storage '" key " 'cuda:0 " count) "Q "
#define VIEW_ARGUMENTS(storage, offset, shape, strides) \
    storage offset TUPLE(shape) TUPLE(strides) "x89" CALL("collections:OrderedDict", "")
#define VIEW(storage, offset, shape, strides) \
    CALL("torch._utils:_rebuild_tensor_v2", VIEW_ARGUMENTS(storage, offset, shape, strides))
#define PARAMETER(tensor) CALL("torch._utils:_rebuild_parameter", tensor " x88 }")

// The usual storage is the floats 0 to 23, and AT is one of them as a scalar.
#define FLOATS STORAGE("Float", "0", "24")
#define AT(offset) VIEW(FLOATS, #offset, "", "")
static const float usual_floats[24] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11,
                                       12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23};

// Shared parts, a cycle, a module, a subclass, and objects to pass over.
// clang-format off
#define SAMPLE_CHECKPOINT \
    PICKLE("} x7100 ( 'self x6800 " \
           "'weights" ORDERED_DICT("'w" VIEW(FLOATS, "0", "4 6", "6 1") "x7101 'tied x6801 " \
                                   "'turned" VIEW(FLOATS, "1", "3 2", "1 3")) \
           "'model" OBJECT("nets:Net", "'_parameters" DICT("'bias" PARAMETER(AT(2))) \
                                       "'_buffers } '_modules } '_non_persistent_buffers_set x8f") \
           "'image" CALL("torch._tensor:_rebuild_from_type_v2", \
                         "@torch._utils:_rebuild_tensor_v2 @monai.data.meta_tensor:MetaTensor" \
                         TUPLE(VIEW_ARGUMENTS(FLOATS, "3", "2 2", "0 1")) "}") \
           "'rest" LIST("x473ff0000000000000 x8a09000000000000000001 N" OBJECT("argparse:Namespace", "'lr 1")) \
           "u")
// clang-format on

// All zeros is empty. Free `data` after use.
typedef struct pickle_bytes {
    unsigned char *data;
    size_t size, capacity;
} pickle_bytes;

static inline void emit(pickle_bytes *pickle, const void *data, size_t size) {
    if (pickle->size + size >= pickle->capacity) {
        pickle->capacity = 2 * (pickle->size + size) + 64;
        unsigned char *larger = realloc(pickle->data, pickle->capacity);
        if (!larger) abort();
        pickle->data = larger;
    }
    memcpy(pickle->data + pickle->size, data, size);
    pickle->size += size;
}

// In the shortest form, as Python does it.
static inline void emit_integer(pickle_bytes *pickle, int64_t value) {
    size_t size = value == (uint8_t)value ? 1 : value == (uint16_t)value ? 2 : value == (int32_t)value ? 4 : 8;
    emit(pickle, size == 1 ? "K" : size == 2 ? "M" : size == 4 ? "J" : "\x8a\x08", size == 8 ? 2 : 1);
    emit(pickle, &value, size);
}

static inline void emit_word(pickle_bytes *pickle, const char *word, size_t length) {
    if (word[0] == '\'') {
        emit(pickle, "X", 1);
        emit(pickle, &(uint32_t){(uint32_t)length - 1}, 4);
        emit(pickle, word + 1, length - 1);
    } else if (word[0] == '@') {
        emit(pickle, "c", 1);
        for (size_t i = 1; i <= length; i++) emit(pickle, i == length || word[i] == ':' ? "\n" : word + i, 1);
    } else if (word[0] == 'x') {
        for (size_t i = 1; i < length; i += 2)
            emit(pickle, &(uint8_t){(uint8_t)strtol((char[]){word[i], word[i + 1], 0}, NULL, 16)}, 1);
    } else if (strchr("-0123456789", word[0])) {
        emit_integer(pickle, strtoll(word, NULL, 10));
    } else {
        emit(pickle, word, length);
    }
}

static inline void assemble(pickle_bytes *pickle, const char *words) {
    for (size_t length; *(words += strspn(words, " ")); words += length) {
        length = strcspn(words, " ");
        emit_word(pickle, words, length);
    }
}

typedef struct zip_record {
    const char *name; // NULL ends a list
    const void *data;
    size_t size;
} zip_record;

#define USUAL_STORAGE \
    { "archive/data/0", usual_floats, sizeof usual_floats }

enum { MOST_RECORDS = 16 };

static inline bool write_records(vg_context *ctx, const char *path, const zip_record *records, bool deflated) {
    vg_zip_entry entries[MOST_RECORDS];
    vg_output output;
    vg_output_open(&output, &(vg_file){ctx, "test", path}, false);
    int count = 0;
    for (; count < MOST_RECORDS && records[count].name; count++) {
        entries[count] = (vg_zip_entry){(char *)records[count].name, .member.deflated = deflated};
        vg_zip_begin_entry(&output, &entries[count]);
        vg_output_write(&output, records[count].data, (int64_t)records[count].size);
        vg_zip_end_entry(&output, &entries[count]);
    }
    vg_zip_write_directory(&output, entries, count);
    return vg_output_close(&output);
}

// A file of the pickle, the usual storage and a byte order.
static inline bool write_pickle(vg_context *ctx, const char *path, const char *words, bool deflated) {
    pickle_bytes pickle = {0};
    assemble(&pickle, words);
    const zip_record records[] = {
        {"archive/data.pkl", pickle.data, pickle.size}, {"archive/byteorder", "little", 6}, USUAL_STORAGE, {0}};
    bool ok = write_records(ctx, path, records, deflated);
    free(pickle.data);
    return ok;
}

#endif

// The wire format of Protocol Buffers, as far as ONNX uses it.
//
// No library does this job well for us. protobuf-c and upb need code that is generated from ONNX's schema, and
// unpack a whole file, so that the weights are in memory twice. nanopb can stream, but would replace only the
// few lines here that decode a varint. This reader walks the file in place, through a small window, and a
// weight goes from the disk straight into its tensor.
#ifndef VG_PROGRAM_ONNX_WIRE_H
#define VG_PROGRAM_ONNX_WIRE_H

#include "io/input.h"
#include "io/output.h"

typedef enum vg_wire_kind {
    VG_WIRE_VARINT = 0,
    VG_WIRE_64_BITS = 1,
    VG_WIRE_BYTES = 2,
    VG_WIRE_32_BITS = 5
} vg_wire_kind;

// ---- Reading. After an error, there are no more fields ----

typedef struct vg_wire_source {
    vg_file file;
    vg_input *input;            // NULL if the window is all there is
    const unsigned char *bytes; // the window
    int64_t start, count;
    unsigned char buffer[1 << 12];
} vg_wire_source;

// A stretch of the source: the fields of a message, or the bytes of a string.
typedef struct vg_message {
    vg_wire_source *source;
    int64_t position, end;
} vg_message;

typedef struct vg_wire_field {
    int64_t number; // 0 if it was not found
    vg_wire_kind kind;
    uint64_t bits;   // unless it is of VG_WIRE_BYTES
    vg_message body; // if it is; else empty
} vg_wire_field;

// Moves on to the next field with this number, which must be a message or a string.
bool vg_next_message(vg_message *message, int number, vg_message *body);
int64_t vg_count_messages(vg_message message, int number);

// The last field with this number, as Protocol Buffers has it. One of another kind is an error.
vg_wire_field vg_find_field(vg_message message, int number, vg_wire_kind kind);

// An absent one is 0, or empty.
static inline int64_t vg_int_field(vg_message message, int number) {
    return (int64_t)vg_find_field(message, number, VG_WIRE_VARINT).bits;
}

static inline vg_message vg_message_field(vg_message message, int number) {
    return vg_find_field(message, number, VG_WIRE_BYTES).body;
}

// Copies a string, and ends it. Fails if it needs more than `capacity` bytes, or holds a zero byte.
bool vg_wire_text(vg_message body, const char *what, char *text, int64_t capacity);

// Walks a repeated field of numbers, which may be packed or not.
typedef struct vg_numbers {
    vg_message message;
    int number;
    vg_wire_kind kind;
    vg_message packed;
} vg_numbers;

bool vg_next_number(vg_numbers *numbers, uint64_t *bits);
int64_t vg_count_numbers(vg_numbers numbers);

// ---- Writing ----

// Bytes go to the file, or to memory that has room for them. With neither, they are only counted.
typedef struct vg_wire_sink {
    vg_output *output;
    unsigned char *memory;
    int64_t size;
    int waiting; // for the file
    unsigned char buffer[1 << 12];
} vg_wire_sink;

static inline bool vg_sink_only_counts(const vg_wire_sink *sink) {
    return !sink->output && !sink->memory;
}

void vg_put_int(vg_wire_sink *sink, int number, int64_t value);
void vg_put_float(vg_wire_sink *sink, int number, float value);
void vg_put_bytes(vg_wire_sink *sink, int number, const void *bytes, int64_t count);
void vg_put_text(vg_wire_sink *sink, int number, const char *text);

// A message's length comes first, so `put_fields` runs twice, and only counts the first time.
void vg_put_message(vg_wire_sink *sink, int number, void (*put_fields)(vg_wire_sink *, const void *),
                    const void *what);

void vg_flush_sink(vg_wire_sink *sink);

#endif

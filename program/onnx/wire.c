#include "program/onnx/wire.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"

static bool is_fine(const vg_message *message) {
    return vg_ok(message->source->file.ctx);
}

static bool damaged(const vg_message *message, const char *cause) {
    return vg_file_fail(&message->source->file, VG_ERROR_FORMAT,
                        "it is truncated, damaged or not ONNX: %s at byte %" PRId64, cause, message->position);
}

// Gives 0 after an error.
static unsigned next_byte(vg_message *message) {
    vg_wire_source *source = message->source;
    if (message->position >= message->end) return damaged(message, "a field is cut off");
    if (message->position < source->start || message->position >= source->start + source->count) {
        source->start = message->position;
        source->count = vg_min(sizeof source->buffer, source->input->size - source->start);
        source->bytes = source->buffer;
        if (!vg_input_seek(source->input, source->start, "graph") ||
            !vg_input_read(source->input, source->buffer, source->count, "graph")) {
            source->count = 0;
            return 0;
        }
    }
    return source->bytes[message->position++ - source->start];
}

static uint64_t next_bits(vg_message *message, vg_wire_kind kind) {
    uint64_t bits = 0;
    if (kind != VG_WIRE_VARINT) {
        for (int shift = 0; shift < (kind == VG_WIRE_32_BITS ? 32 : 64); shift += 8)
            bits |= (uint64_t)next_byte(message) << shift;
        return bits;
    }
    for (int shift = 0; shift < 64; shift += 7) {
        unsigned byte = next_byte(message);
        bits |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return bits;
    }
    return damaged(message, "a number does not end");
}

static bool next_field(vg_message *message, vg_wire_field *field) {
    if (message->position >= message->end || !is_fine(message)) return false;
    uint64_t tag = next_bits(message, VG_WIRE_VARINT), kind = tag & 7;
    *field = (vg_wire_field){(int64_t)(tag >> 3), (vg_wire_kind)kind, .body.source = message->source};
    if (tag >> 3 == 0 || (kind > VG_WIRE_BYTES && kind != VG_WIRE_32_BITS))
        return damaged(message, "no field can start like this");
    field->bits = next_bits(message, kind == VG_WIRE_BYTES ? VG_WIRE_VARINT : field->kind);
    if (kind != VG_WIRE_BYTES) return is_fine(message);
    if (field->bits > (uint64_t)(message->end - message->position))
        return damaged(message, "a field is cut off");
    field->body.position = message->position;
    field->body.end = message->position += (int64_t)field->bits;
    return is_fine(message);
}

static bool next_of(vg_message *message, int number, vg_wire_kind kind, bool may_be_packed,
                    vg_wire_field *field) {
    while (next_field(message, field))
        if (field->number == number)
            return field->kind == kind || (may_be_packed && field->kind == VG_WIRE_BYTES) ||
                   damaged(message, "a field is of the wrong kind");
    return false;
}

bool vg_next_message(vg_message *message, int number, vg_message *body) {
    vg_wire_field field;
    if (!next_of(message, number, VG_WIRE_BYTES, false, &field)) return false;
    *body = field.body;
    return true;
}

int64_t vg_count_messages(vg_message message, int number) {
    int64_t count = 0;
    for (vg_message body; vg_next_message(&message, number, &body);) count++;
    return count;
}

vg_wire_field vg_find_field(vg_message message, int number, vg_wire_kind kind) {
    vg_wire_field found = {.body.source = message.source};
    for (vg_wire_field field; next_of(&message, number, kind, false, &field);) found = field;
    return found;
}

bool vg_wire_text(vg_message body, const char *what, char *text, int64_t capacity) {
    int64_t length = body.end - body.position;
    text[0] = '\0';
    if (length >= capacity)
        return vg_file_fail(&body.source->file, VG_ERROR_UNSUPPORTED,
                            "%s has %" PRId64 " bytes, but the limit is %" PRId64, what, length, capacity - 1);
    for (int64_t i = 0; i < length; i++)
        if (!(text[i] = (char)next_byte(&body))) return damaged(&body, "a text holds a zero byte");
    text[length] = '\0';
    return is_fine(&body);
}

bool vg_next_number(vg_numbers *numbers, uint64_t *bits) {
    while (numbers->packed.position >= numbers->packed.end) {
        vg_wire_field field;
        if (!next_of(&numbers->message, numbers->number, numbers->kind, true, &field)) return false;
        *bits = field.bits;
        if (field.kind != VG_WIRE_BYTES) return true;
        numbers->packed = field.body;
    }
    *bits = next_bits(&numbers->packed, numbers->kind);
    return is_fine(&numbers->message);
}

int64_t vg_count_numbers(vg_numbers numbers) {
    int64_t count = 0;
    for (uint64_t bits; vg_next_number(&numbers, &bits);) count++;
    return count;
}

// ---- Writing ----

void vg_flush_sink(vg_wire_sink *sink) {
    if (sink->waiting) vg_output_write(sink->output, sink->buffer, sink->waiting);
    sink->waiting = 0;
}

static void put(vg_wire_sink *sink, const void *bytes, int64_t count) {
    if (sink->memory && count) memcpy(sink->memory + sink->size, bytes, (size_t)count);
    sink->size += count;
    if (!sink->output || count == 0) return;
    if (count > (int64_t)sizeof sink->buffer - sink->waiting) {
        vg_flush_sink(sink);
        vg_output_write(sink->output, bytes, count);
        return;
    }
    memcpy(sink->buffer + sink->waiting, bytes, (size_t)count);
    sink->waiting += (int)count;
}

static void put_varint(vg_wire_sink *sink, uint64_t value) {
    unsigned char bytes[10];
    int count = 0;
    for (; value >= 0x80; value >>= 7) bytes[count++] = (unsigned char)(value | 0x80);
    bytes[count++] = (unsigned char)value;
    put(sink, bytes, count);
}

static void put_tag(vg_wire_sink *sink, int number, vg_wire_kind kind) {
    put_varint(sink, (uint64_t)number << 3 | kind);
}

void vg_put_int(vg_wire_sink *sink, int number, int64_t value) {
    put_tag(sink, number, VG_WIRE_VARINT);
    put_varint(sink, (uint64_t)value);
}

void vg_put_float(vg_wire_sink *sink, int number, float value) {
    put_tag(sink, number, VG_WIRE_32_BITS);
    put(sink, &value, sizeof value);
}

void vg_put_bytes(vg_wire_sink *sink, int number, const void *bytes, int64_t count) {
    put_tag(sink, number, VG_WIRE_BYTES);
    put_varint(sink, (uint64_t)count);
    put(sink, bytes, count);
}

void vg_put_text(vg_wire_sink *sink, int number, const char *text) {
    vg_put_bytes(sink, number, text, (int64_t)strlen(text));
}

void vg_put_message(vg_wire_sink *sink, int number, void (*put_fields)(vg_wire_sink *, const void *),
                    const void *what) {
    vg_output *output = sink->output;
    unsigned char *memory = sink->memory;
    int64_t start = sink->size;
    sink->output = NULL;
    sink->memory = NULL;
    put_fields(sink, what);
    int64_t length = sink->size - start;
    sink->output = output;
    sink->memory = memory;
    sink->size = start;
    put_tag(sink, number, VG_WIRE_BYTES);
    put_varint(sink, (uint64_t)length);
    if (vg_sink_only_counts(sink))
        sink->size += length;
    else
        put_fields(sink, what);
}

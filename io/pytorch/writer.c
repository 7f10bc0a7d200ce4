// The pickle is of protocol 2, and keeps to what torch.load takes with weights_only. records.h has the layout
// of the archive.
#include "io/pytorch/writer.h"

#include <inttypes.h>
#include <string.h>

#include "core/host_values.h"

// Python's opcodes. A global is followed by its module and its name, each on a line.
#define PROTOCOL_2 "\x80\x02"
#define STOP "."
#define MARK "("
#define NONE "N"
#define NEWFALSE "\x89"
#define LONG_OF_8_BYTES "\x8a\x08"
#define BINUNICODE "X"
#define EMPTY_TUPLE ")"
#define TUPLE "t"
#define EMPTY_DICT "}"
#define SETITEMS "u"
#define GLOBAL "c"
#define REDUCE "R"
#define BINPERSID "Q"

enum { OTHER_RECORDS = 3 };

static void put_bytes(vg_pytorch_writer *writer, const void *bytes, size_t count) {
    const vg_file *file = &writer->output.file;
    void *room = vg_ok(file->ctx) ? vg_grow(file, &writer->pickle, (int64_t)count, 1) : NULL;
    if (room) memcpy(room, bytes, count);
}

static void put(vg_pytorch_writer *writer, const char *opcodes) {
    put_bytes(writer, opcodes, strlen(opcodes));
}

void vg_pickle_text(vg_pytorch_writer *writer, const char *text) {
    const uint32_t length = (uint32_t)strlen(text);
    put(writer, BINUNICODE);
    put_bytes(writer, &length, sizeof length);
    put(writer, text);
}

void vg_pickle_integer(vg_pytorch_writer *writer, int64_t value) {
    put(writer, LONG_OF_8_BYTES);
    put_bytes(writer, &value, sizeof value);
}

void vg_pickle_integers(vg_pytorch_writer *writer, const int64_t *values, int count) {
    put(writer, MARK);
    for (int i = 0; i < count; i++) vg_pickle_integer(writer, values[i]);
    put(writer, TUPLE);
}

void vg_pickle_none(vg_pytorch_writer *writer) {
    put(writer, NONE);
}

void vg_pickle_begin_dict(vg_pytorch_writer *writer) {
    put(writer, EMPTY_DICT MARK);
}

void vg_pickle_end_dict(vg_pytorch_writer *writer) {
    put(writer, SETITEMS);
}

// _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks), where the storage is the
// persistent object ("storage", its class, its key, its device, its size).
void vg_pickle_tensor(vg_pytorch_writer *writer, int64_t storage, vg_shape shape) {
    char key[24];
    snprintf(key, sizeof key, "%" PRId64, storage);
    int64_t strides[VG_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) strides[axis] = vg_shape_span(&shape, axis + 1, shape.rank);
    put(writer, GLOBAL "torch._utils\n_rebuild_tensor_v2\n" MARK MARK);
    vg_pickle_text(writer, "storage");
    put(writer, GLOBAL "torch\nFloatStorage\n");
    vg_pickle_text(writer, key);
    vg_pickle_text(writer, "cpu");
    vg_pickle_integer(writer, vg_shape_numel(&shape));
    put(writer, TUPLE BINPERSID);
    vg_pickle_integer(writer, 0);
    vg_pickle_integers(writer, shape.dims, shape.rank);
    vg_pickle_integers(writer, strides, shape.rank);
    put(writer, NEWFALSE GLOBAL "collections\nOrderedDict\n" EMPTY_TUPLE REDUCE TUPLE REDUCE);
}

// ---- The archive ----

static void add_record(vg_pytorch_writer *writer, const char *name, const void *data, int64_t bytes) {
    if (!vg_ok(writer->output.file.ctx)) return;
    vg_zip_entry *entry = &writer->entries[writer->count];
    entry->name = writer->names[writer->count++];
    snprintf(entry->name, sizeof *writer->names, "archive/%.20s", name);
    vg_zip_begin_entry(&writer->output, entry);
    vg_output_write(&writer->output, data, bytes);
    vg_zip_end_entry(&writer->output, entry);
}

void vg_pytorch_begin(vg_pytorch_writer *writer, const vg_file *file, int64_t storages) {
    *writer = (vg_pytorch_writer){0};
    writer->entries = vg_scratch(file->ctx, file->caller, storages + OTHER_RECORDS, sizeof *writer->entries);
    writer->names = vg_scratch(file->ctx, file->caller, storages + OTHER_RECORDS, sizeof *writer->names);
    vg_output_open(&writer->output, file, false);
    put(writer, PROTOCOL_2);
}

int64_t vg_pytorch_add_storage(vg_pytorch_writer *writer, vg_tensor values) {
    const vg_file *file = &writer->output.file;
    const int64_t key = writer->count;
    char name[32];
    snprintf(name, sizeof name, "data/%" PRId64, key);
    vg_scope scope = vg_scope_begin(file->ctx);
    vg_tensor plain = vg_on_host(file->ctx, file->caller, "a tensor", values, VG_F32);
    add_record(writer, name, vg_host_data(plain), vg_numel(plain) * (int64_t)sizeof(float));
    vg_scope_end(scope);
    return key;
}

bool vg_pytorch_end(vg_pytorch_writer *writer) {
    put(writer, STOP);
    add_record(writer, "data.pkl", writer->pickle.items, writer->pickle.count);
    add_record(writer, "byteorder", "little", (int64_t)strlen("little"));
    add_record(writer, "version", "3\n", (int64_t)strlen("3\n"));
    if (vg_ok(writer->output.file.ctx)) vg_zip_write_directory(&writer->output, writer->entries, writer->count);
    vg_growing_free(writer->output.file.ctx, &writer->pickle);
    return vg_output_close(&writer->output);
}

#include "io/pytorch/pickle.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"

// Every object, link and mark comes from a value that was pushed, so MOST_VALUES bounds them all.
enum { LONGEST_PICKLE = 256 << 20, MOST_VALUES = 1 << 24, OLDEST_PROTOCOL = 2, NEWEST_PROTOCOL = 5 };

// The opcodes that these protocols write, under the names that Python's pickletools gives them.
enum {
    MARK = '(',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    DUP = '2',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_TUPLE = ')',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ,
    EXT1,
    EXT2,
    EXT4,
    TUPLE1,
    TUPLE2,
    TUPLE3,
    NEWTRUE,
    NEWFALSE,
    LONG1,
    LONG4,
    SHORT_BINUNICODE,
    BINUNICODE8,
    BINBYTES8,
    EMPTY_SET,
    ADDITEMS,
    FROZENSET,
    NEWOBJ_EX,
    STACK_GLOBAL,
    MEMOIZE,
    FRAME,
    BYTEARRAY8
};

// After a failure, each step gives zeros or the absent object, so only the main loop checks for one.
typedef struct machine {
    const vg_file *file;
    vg_pickle *pickle;
    int64_t position, opcode_position;
    int64_t pushed, memoized;
    vg_growing stack, memo; // of objects' indices
    vg_growing marks;       // of heights of the stack
} machine;

static void fail(const machine *self, const char *cause) {
    vg_file_fail(self->file, VG_ERROR_FORMAT, "the pickle is malformed at byte %" PRId64 ": %s",
                 self->opcode_position, cause);
}

// ---- Operands ----

// Returns where the bytes start; negative if there are too few.
static int64_t take_bytes(machine *self, uint64_t count) {
    if (count > (uint64_t)(self->pickle->size - self->position)) {
        fail(self, "it ends early");
        return -1;
    }
    self->position += (int64_t)count;
    return self->position - (int64_t)count;
}

static uint64_t take_unsigned(machine *self, uint64_t bytes) {
    uint64_t value = 0;
    int64_t start = take_bytes(self, bytes);
    if (start >= 0) memcpy(&value, self->pickle->bytes + start, bytes);
    return value;
}

static vg_pickled integer_of(uint64_t value) {
    return (vg_pickled){VG_PICKLED_INTEGER, .integer = (int64_t)value};
}

static vg_pickled take_other(machine *self, uint64_t bytes) {
    take_bytes(self, bytes);
    return (vg_pickled){.kind = VG_PICKLED_OTHER};
}

static vg_pickled take_signed(machine *self, uint64_t bytes) {
    if (bytes > sizeof(int64_t)) return take_other(self, bytes);
    uint64_t sign = bytes ? UINT64_C(1) << (8 * bytes - 1) : 0;
    return integer_of((take_unsigned(self, bytes) ^ sign) - sign);
}

static vg_pickled take_text(machine *self, uint64_t bytes) {
    int64_t start = take_bytes(self, bytes);
    if (start < 0) return (vg_pickled){0};
    return (vg_pickled){VG_PICKLED_TEXT, .start = (int32_t)start, .length = (int32_t)bytes};
}

static vg_pickled take_line(machine *self) {
    const char *start = self->pickle->bytes + self->position;
    const char *end = memchr(start, '\n', (size_t)(self->pickle->size - self->position));
    vg_pickled line = take_text(self, end ? (uint64_t)(end - start) : UINT64_MAX);
    take_bytes(self, 1);
    return line;
}

// ---- The stack and the memo ----

static int32_t *indices(const vg_growing *array) {
    return array->items;
}

static vg_pickled *object_at(const machine *self, int32_t index) {
    return (vg_pickled *)self->pickle->objects.items + index;
}

static void push_onto(machine *self, vg_growing *array, int32_t value) {
    if (++self->pushed > MOST_VALUES)
        vg_file_fail(self->file, VG_ERROR_UNSUPPORTED, "the pickle has more values than the limit of %d",
                     MOST_VALUES);
    int32_t *place = vg_ok(self->file->ctx) ? vg_grow(self->file, array, 1, sizeof *place) : NULL;
    if (place) *place = value;
}

static void push(machine *self, vg_pickled object) {
    vg_growing *objects = &self->pickle->objects;
    vg_pickled *place = vg_grow(self->file, objects, 1, sizeof object);
    if (!place) return;
    *place = object;
    push_onto(self, &self->stack, (int32_t)objects->count - 1);
}

// How many values lie above the last mark. Those below it are out of reach.
static int64_t reachable(const machine *self) {
    return self->stack.count - (self->marks.count ? indices(&self->marks)[self->marks.count - 1] : 0);
}

static bool require_values(const machine *self, int64_t count) {
    if (reachable(self) < count) fail(self, "the stack has too few values");
    return vg_ok(self->file->ctx);
}

// The value with `depth` others on top of it.
static int32_t peek(const machine *self, int64_t depth) {
    return require_values(self, depth + 1) ? indices(&self->stack)[self->stack.count - 1 - depth] : 0;
}

static int32_t pop(machine *self) {
    int32_t top = peek(self, 0);
    if (top) self->stack.count--;
    return top;
}

static void drop(machine *self, int64_t count) {
    self->stack.count -= count;
}

// Removes the last mark, and returns how many values lay above it.
static int64_t pop_mark(machine *self) {
    if (self->marks.count == 0) {
        fail(self, "there is no mark");
        return 0;
    }
    int64_t count = reachable(self);
    self->marks.count--;
    return count;
}

// Python numbers the memo's entries as it goes, so an index far ahead could only serve to waste memory.
static void memoize(machine *self, uint64_t index) {
    if (index > (uint64_t)self->pushed + UINT8_MAX) fail(self, "an index of the memo is out of order");
    int32_t top = peek(self, 0);
    if (!top) return;
    int64_t missing = (int64_t)index + 1 - self->memo.count;
    if (missing > 0 && !vg_grow(self->file, &self->memo, missing, sizeof top)) return;
    self->memoized += !indices(&self->memo)[index];
    indices(&self->memo)[index] = top;
}

static void recall(machine *self, uint64_t index) {
    int32_t object = index < (uint64_t)self->memo.count ? indices(&self->memo)[index] : 0;
    if (!object) fail(self, "it refers to an object that is not in the memo");
    push_onto(self, &self->stack, object);
}

// ---- Containers and calls ----

static vg_pickled empty(vg_pickled_kind kind) {
    return (vg_pickled){.kind = (uint8_t)kind, .filled_as = (uint8_t)kind};
}

// Moves the top values of the stack to the end of the container's items.
static void move_items(machine *self, vg_pickled *container, int64_t count) {
    vg_growing *links = &self->pickle->links;
    if (!require_values(self, count) || !vg_grow(self->file, links, count, sizeof(vg_pickle_link))) return;
    vg_pickle_link *all = links->items;
    self->stack.count -= count;
    for (int64_t i = 0; i < count; i++) {
        int32_t link = (int32_t)(links->count - count + i);
        all[link].object = indices(&self->stack)[self->stack.count + i];
        *(container->count++ ? &all[container->last].next : &container->first) = link;
        container->last = link;
    }
}

static void push_container(machine *self, vg_pickled_kind kind, int64_t count) {
    vg_pickled container = empty(kind);
    move_items(self, &container, count);
    push(self, container);
}

// Adds the top values to the object below them. That may be a call, as for a subclass of dict or list.
static void fill(machine *self, vg_pickled_kind kind, int64_t count) {
    vg_pickled *target = object_at(self, peek(self, count));
    if ((target->kind == VG_PICKLED_CALL || target->kind == VG_PICKLED_INSTANCE) && !target->filled_as)
        target->filled_as = (uint8_t)kind;
    if (target->filled_as != kind) fail(self, "it adds items to an object of another kind");
    if (kind == VG_PICKLED_DICT && count % 2) fail(self, "a key has no value");
    move_items(self, target, count);
}

static void push_global(machine *self) {
    int32_t name = pop(self), module = pop(self);
    if (object_at(self, module)->kind != VG_PICKLED_TEXT || object_at(self, name)->kind != VG_PICKLED_TEXT)
        fail(self, "the name of a global is not text");
    push(self, (vg_pickled){VG_PICKLED_GLOBAL, .module = module, .name = name});
}

static void push_call(machine *self, vg_pickled_kind kind) {
    int32_t arguments = pop(self), callable = pop(self);
    push(self, (vg_pickled){(uint8_t)kind, .callable = callable, .arguments = arguments});
}

static void set_state(machine *self) {
    int32_t state = pop(self), target = peek(self, 0);
    if (target) object_at(self, target)->state = state;
}

// ---- The machine ----

static void check_protocol(const machine *self, uint64_t protocol) {
    if (protocol < OLDEST_PROTOCOL || protocol > NEWEST_PROTOCOL)
        vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                     "the pickle has protocol %" PRIu64 ", but only %d to %d can be read", protocol,
                     OLDEST_PROTOCOL, NEWEST_PROTOCOL);
}

static void step(machine *self, unsigned opcode) {
    switch (opcode) {
    case PROTO: check_protocol(self, take_unsigned(self, 1)); break;
    case FRAME: take_bytes(self, 8); break; // only a hint for buffering
    case STOP: self->pickle->root = pop(self); break;

    case NONE: push(self, (vg_pickled){.kind = VG_PICKLED_NONE}); break;
    case NEWTRUE:
    case NEWFALSE: push(self, (vg_pickled){VG_PICKLED_BOOL, .integer = opcode == NEWTRUE}); break;
    case BININT1: push(self, integer_of(take_unsigned(self, 1))); break;
    case BININT2: push(self, integer_of(take_unsigned(self, 2))); break;
    case BININT: push(self, take_signed(self, 4)); break;
    case LONG1: push(self, take_signed(self, take_unsigned(self, 1))); break;
    case LONG4: push(self, take_signed(self, take_unsigned(self, 4))); break;
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE: push(self, take_text(self, take_unsigned(self, 1))); break;
    case BINSTRING:
    case BINUNICODE: push(self, take_text(self, take_unsigned(self, 4))); break;
    case BINUNICODE8: push(self, take_text(self, take_unsigned(self, 8))); break;
    case SHORT_BINBYTES: push(self, take_other(self, take_unsigned(self, 1))); break;
    case BINBYTES: push(self, take_other(self, take_unsigned(self, 4))); break;
    case BINBYTES8:
    case BYTEARRAY8: push(self, take_other(self, take_unsigned(self, 8))); break;
    case BINFLOAT: push(self, take_other(self, 8)); break;
    case EXT1:
    case EXT2:
    case EXT4: push(self, take_other(self, 1U << (opcode - EXT1))); break;

    case MARK: push_onto(self, &self->marks, (int32_t)self->stack.count); break;
    case POP: drop(self, reachable(self) ? 1 : pop_mark(self)); break;
    case POP_MARK: drop(self, pop_mark(self)); break;
    case DUP: push_onto(self, &self->stack, peek(self, 0)); break;
    case BINPUT: memoize(self, take_unsigned(self, 1)); break;
    case LONG_BINPUT: memoize(self, take_unsigned(self, 4)); break;
    case MEMOIZE: memoize(self, (uint64_t)self->memoized); break;
    case BINGET: recall(self, take_unsigned(self, 1)); break;
    case LONG_BINGET: recall(self, take_unsigned(self, 4)); break;

    case EMPTY_TUPLE: push(self, empty(VG_PICKLED_TUPLE)); break;
    case EMPTY_LIST: push(self, empty(VG_PICKLED_LIST)); break;
    case EMPTY_DICT: push(self, empty(VG_PICKLED_DICT)); break;
    case EMPTY_SET: push(self, empty(VG_PICKLED_SET)); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: push_container(self, VG_PICKLED_TUPLE, opcode - TUPLE1 + 1); break;
    case TUPLE: push_container(self, VG_PICKLED_TUPLE, pop_mark(self)); break;
    case FROZENSET: push_container(self, VG_PICKLED_SET, pop_mark(self)); break;
    case APPEND: fill(self, VG_PICKLED_LIST, 1); break;
    case APPENDS: fill(self, VG_PICKLED_LIST, pop_mark(self)); break;
    case SETITEM: fill(self, VG_PICKLED_DICT, 2); break;
    case SETITEMS: fill(self, VG_PICKLED_DICT, pop_mark(self)); break;
    case ADDITEMS: fill(self, VG_PICKLED_SET, pop_mark(self)); break;

    case GLOBAL:
        push(self, take_line(self));
        push(self, take_line(self));
        push_global(self);
        break;
    case STACK_GLOBAL: push_global(self); break;
    case REDUCE: push_call(self, VG_PICKLED_CALL); break;
    case NEWOBJ: push_call(self, VG_PICKLED_INSTANCE); break;
    case NEWOBJ_EX:
        pop(self); // the keyword arguments
        push_call(self, VG_PICKLED_INSTANCE);
        break;
    case BUILD: set_state(self); break;
    case BINPERSID: push(self, (vg_pickled){VG_PICKLED_PERSISTENT, .arguments = pop(self)}); break;
    default:
        vg_file_fail(self->file, VG_ERROR_FORMAT,
                     "the pickle is malformed at byte %" PRId64 ": torch.save writes no opcode 0x%02x",
                     self->opcode_position, opcode);
    }
}

bool vg_pickle_read(vg_pickle *pickle, vg_input *input, int64_t size) {
    const vg_file *file = &input->file;
    if (size > LONGEST_PICKLE)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "the pickle has %" PRId64 " bytes, but the limit is %d",
                            size, LONGEST_PICKLE);
    pickle->size = size;
    pickle->bytes = vg_take_data(file->ctx, size, file->caller);
    return pickle->bytes && vg_input_read(input, pickle->bytes, size, "pickle");
}

bool vg_pickle_parse(vg_pickle *pickle, const vg_file *file) {
    if (pickle->size == 0 || (unsigned char)pickle->bytes[0] != PROTO)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "it is not a pickle of protocol %d to %d",
                            OLDEST_PROTOCOL, NEWEST_PROTOCOL);
    if (!vg_grow(file, &pickle->objects, 1, sizeof(vg_pickled)) ||
        !vg_grow(file, &pickle->links, 1, sizeof(vg_pickle_link)))
        return false;
    machine self = {.file = file, .pickle = pickle};
    while (!pickle->root && vg_ok(file->ctx)) {
        self.opcode_position = self.position;
        step(&self, (unsigned)take_unsigned(&self, 1));
    }
    vg_growing_free(file->ctx, &self.stack);
    vg_growing_free(file->ctx, &self.memo);
    vg_growing_free(file->ctx, &self.marks);
    return vg_ok(file->ctx);
}

void vg_pickle_free(vg_context *ctx, vg_pickle *pickle) {
    vg_give_data(ctx, pickle->bytes, pickle->size);
    vg_growing_free(ctx, &pickle->objects);
    vg_growing_free(ctx, &pickle->links);
    *pickle = (vg_pickle){0};
}

// ---- Reading the graph ----

const vg_pickled *vg_pickled_item(const vg_pickle *pickle, const vg_pickled *tuple, int index) {
    int32_t link = tuple->kind == VG_PICKLED_TUPLE ? tuple->first : 0;
    for (int i = 0; i < index; i++) vg_pickled_next(pickle, &link);
    return vg_pickled_next(pickle, &link);
}

// Of a key that was set twice, the later value counts.
const vg_pickled *vg_pickled_value(const vg_pickle *pickle, const vg_pickled *dict, const char *key) {
    const vg_pickled *found = vg_pickled_at(pickle, 0);
    for (int32_t link = dict->filled_as == VG_PICKLED_DICT ? dict->first : 0; link;) {
        bool is_wanted = vg_pickled_is_text(pickle, vg_pickled_next(pickle, &link), key);
        const vg_pickled *value = vg_pickled_next(pickle, &link);
        if (is_wanted) found = value;
    }
    return found;
}

bool vg_pickled_is_text(const vg_pickle *pickle, const vg_pickled *object, const char *text) {
    return object->kind == VG_PICKLED_TEXT && (size_t)object->length == strlen(text) &&
           memcmp(pickle->bytes + object->start, text, (size_t)object->length) == 0;
}

vg_global_name vg_pickled_global(const vg_pickle *pickle, const vg_pickled *object) {
    vg_global_name shown = {""};
    if (object->kind != VG_PICKLED_GLOBAL) return shown;
    const vg_pickled *module = vg_pickled_at(pickle, object->module),
                     *name = vg_pickled_at(pickle, object->name);
    const int64_t most = sizeof shown.text / 2 - 1;
    snprintf(shown.text, sizeof shown.text, "%.*s.%.*s", (int)vg_min(module->length, most),
             pickle->bytes + module->start, (int)vg_min(name->length, most), pickle->bytes + name->start);
    return shown;
}

// The walk follows every path from the root, because a tensor that is reached in two ways has two names, as
// tied weights do. But 40 lists that each hold the next one twice make 2^40 paths. So a container that gave no
// tensor is not entered again, and the walk pays for every item that it looks at and every byte of a name, from
// a budget that is in proportion to the pickle.
#include "io/pytorch/listing.h"

#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"

#define BARE_NAME "tensor"

enum { MOST_TENSORS = 1 << 18, LONGEST_NAME = 1024, MOST_LEVELS = 256 };
enum { FREE_STEPS = 1 << 20, STEPS_PER_BYTE = 64, MOST_STEPS = 1 << 27 };

// What the walk knows of an object. A positive note is a tensor's index among the views, plus one.
enum { TO_ENTER = 0, TO_PASS = -1 };

typedef struct walk {
    const vg_file *file;
    const vg_records *records;
    const vg_pickle *pickle;
    vg_tensor_listing *listing;
    int32_t *notes;
    int64_t steps, most_steps;
} walk;

// The last part of the path to an object. The root's path is NULL.
typedef struct path {
    const struct path *parent;
    const vg_pickled *key; // NULL in a list or tuple
    int32_t position;      // among the items or the keys
    int levels;
} path;

static path child_of(const path *parent, const vg_pickled *key, int32_t position) {
    return (path){parent, key, position, parent ? parent->levels + 1 : 1};
}

static bool spend(walk *self, int64_t steps) {
    self->steps += steps;
    return self->steps <= self->most_steps ||
           vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                        "its shared references expand too far: the limit for a pickle of %" PRId64
                        " bytes is %" PRId64 " items and bytes of names",
                        self->pickle->size, self->most_steps);
}

// ---- Names ----

// A name that is too long is cut short one byte past the limit.
typedef struct name {
    char text[LONGEST_NAME + 2];
    int length;
} name;

static void append(name *to, const char *text, int64_t length) {
    length = vg_min(length, LONGEST_NAME + 1 - to->length);
    memcpy(to->text + to->length, text, (size_t)length);
    to->length += (int)length;
    to->text[to->length] = '\0';
}

// Keys are spelled as Python prints them. One that has no plain spelling, such as a tuple, goes by its
// position.
static void spell(const walk *self, const path *at, name *to) {
    if (at->parent) {
        spell(self, at->parent, to);
        append(to, ".", 1);
    }
    const vg_pickled *key = at->key;
    if (key && key->kind == VG_PICKLED_TEXT) {
        const char *text = self->pickle->bytes + key->start;
        if (key->length > LONGEST_NAME || !memchr(text, 0, (size_t)key->length)) {
            append(to, text, key->length);
            return;
        }
    }
    char part[24];
    if (!key || key->kind == VG_PICKLED_INTEGER)
        snprintf(part, sizeof part, "%" PRId64, key ? key->integer : at->position);
    else if (key->kind == VG_PICKLED_NONE || key->kind == VG_PICKLED_BOOL)
        snprintf(part, sizeof part, "%s",
                 key->kind == VG_PICKLED_NONE ? "None"
                 : key->integer               ? "True"
                                              : "False");
    else
        snprintf(part, sizeof part, "<%d>", (int)at->position);
    append(to, part, (int64_t)strlen(part));
}

// Not inlined, so that the name takes no room on the stack at every level of the walk.
__attribute__((noinline)) static bool add_tensor(walk *self, const vg_pickled *tensor, const path *at,
                                                 int32_t *note) {
    vg_tensor_listing *listing = self->listing;
    if (listing->tensors.count == MOST_TENSORS)
        return vg_file_fail(self->file, VG_ERROR_UNSUPPORTED, "it has more tensors than the limit of %d",
                            MOST_TENSORS);
    name full = {.length = 0};
    if (at)
        spell(self, at, &full);
    else
        append(&full, BARE_NAME, sizeof BARE_NAME - 1);
    if (full.length > LONGEST_NAME)
        return vg_file_fail(self->file, VG_ERROR_UNSUPPORTED,
                            "the name \"%.200s...\" is longer than the limit of %d bytes", full.text,
                            LONGEST_NAME);
    if (!spend(self, full.length)) return false;
    if (*note == TO_ENTER) {
        vg_storage_view *view = vg_grow(self->file, &listing->views, 1, sizeof *view);
        if (!view || !vg_storage_view_parse(view, self->records, self->pickle, tensor, full.text)) return false;
        *note = (int32_t)listing->views.count;
    }
    vg_listed_tensor *listed = vg_grow(self->file, &listing->tensors, 1, sizeof *listed);
    if (!listed) return false;
    *listed = (vg_listed_tensor){listing->text.count, *note - 1};
    char *text = vg_grow(self->file, &listing->text, full.length + 1, 1);
    if (text) memcpy(text, full.text, (size_t)full.length + 1);
    return text != NULL;
}

// ---- Containers ----

static bool visit(walk *self, const vg_pickled *object, const path *at);

static bool visit_items(walk *self, const vg_pickled *sequence, const path *at) {
    for (int32_t link = sequence->first, position = 0; link; position++) {
        path child = child_of(at, NULL, position);
        if (!visit(self, vg_pickled_next(self->pickle, &link), &child)) return false;
    }
    return true;
}

static bool is_among(walk *self, const vg_pickled *key, const vg_pickled *texts) {
    const char *bytes = self->pickle->bytes;
    for (int32_t link = texts->first; link && key->kind == VG_PICKLED_TEXT && spend(self, 1);) {
        const vg_pickled *text = vg_pickled_next(self->pickle, &link);
        if (text->kind == VG_PICKLED_TEXT && text->length == key->length && spend(self, key->length) &&
            memcmp(bytes + text->start, bytes + key->start, (size_t)key->length) == 0)
            return true;
    }
    return false;
}

// `left_out` holds the keys to pass over, or is NULL.
static bool visit_values(walk *self, const vg_pickled *dict, const vg_pickled *left_out, const path *at) {
    int32_t link = dict->filled_as == VG_PICKLED_DICT ? dict->first : 0;
    for (int32_t position = 0; link && vg_ok(self->file->ctx); position++) {
        path child = child_of(at, vg_pickled_next(self->pickle, &link), position);
        const vg_pickled *value = vg_pickled_next(self->pickle, &link);
        if (!left_out || !is_among(self, child.key, left_out)) visit(self, value, &child);
    }
    return vg_ok(self->file->ctx);
}

// ---- Modules ----

static const vg_pickled *attribute(walk *self, const vg_pickled *object, const char *key) {
    const vg_pickled *state = vg_pickled_at(self->pickle, object->state);
    // A class with __slots__ has a pair of dicts as its state.
    if (state->kind == VG_PICKLED_TUPLE) state = vg_pickled_item(self->pickle, state, 0);
    for (int32_t link = state->filled_as == VG_PICKLED_DICT ? state->first : 0; link && spend(self, 1);) {
        bool is_wanted = vg_pickled_is_text(self->pickle, vg_pickled_next(self->pickle, &link), key);
        const vg_pickled *value = vg_pickled_next(self->pickle, &link);
        if (is_wanted) return value;
    }
    return vg_pickled_at(self->pickle, 0);
}

// An nn.Module of any class has these attributes, and state_dict() goes through them in this order.
static bool visit_if_module(walk *self, const vg_pickled *object, const path *at) {
    const vg_pickled *parameters = attribute(self, object, "_parameters");
    if (parameters->kind == VG_PICKLED_ABSENT) return vg_ok(self->file->ctx);
    const vg_pickled *transient = attribute(self, object, "_non_persistent_buffers_set");
    // Before protocol 4, a set is pickled as the call set([...]).
    if (transient->kind == VG_PICKLED_CALL)
        transient = vg_pickled_item(self->pickle, vg_pickled_at(self->pickle, transient->arguments), 0);
    return visit_values(self, parameters, NULL, at) &&
           visit_values(self, attribute(self, object, "_buffers"), transient, at) &&
           visit_values(self, attribute(self, object, "_modules"), NULL, at);
}

// ---- The walk ----

static bool enter(walk *self, const vg_pickled *object, const path *at) {
    if (object->filled_as == VG_PICKLED_DICT) return visit_values(self, object, NULL, at);
    if (object->filled_as == VG_PICKLED_LIST || object->filled_as == VG_PICKLED_TUPLE)
        return visit_items(self, object, at);
    if (object->state) return visit_if_module(self, object, at);
    // A named tuple is an instance that its items are the arguments of.
    const vg_pickled *items =
        vg_pickled_at(self->pickle, object->kind == VG_PICKLED_INSTANCE ? object->arguments : 0);
    return items->kind != VG_PICKLED_TUPLE || visit_items(self, items, at);
}

static bool visit(walk *self, const vg_pickled *object, const path *at) {
    int32_t *note = &self->notes[object - vg_pickled_at(self->pickle, 0)];
    if (!spend(self, 1)) return false;
    if (*note == TO_PASS) return true;
    if (*note > 0 || vg_pickled_is_tensor(self->pickle, object)) return add_tensor(self, object, at, note);
    if (at && at->levels >= MOST_LEVELS &&
        (object->count || object->state || object->kind == VG_PICKLED_INSTANCE))
        return vg_file_fail(self->file, VG_ERROR_UNSUPPORTED, "it nests deeper than the limit of %d levels",
                            MOST_LEVELS);
    // While the walk is inside an object, a cycle that leads back to it ends there.
    int64_t before = self->listing->tensors.count;
    *note = TO_PASS;
    bool ok = enter(self, object, at);
    if (self->listing->tensors.count > before) *note = TO_ENTER;
    return ok;
}

bool vg_list_tensors(vg_tensor_listing *listing, const vg_records *records, const vg_pickle *pickle) {
    const vg_file *file = &records->archive->file;
    int64_t bytes = pickle->objects.count * (int64_t)sizeof(int32_t);
    walk self = {file,
                 records,
                 pickle,
                 listing,
                 vg_take_record(file->ctx, bytes, file->caller),
                 .most_steps = vg_min(FREE_STEPS + STEPS_PER_BYTE * pickle->size, MOST_STEPS)};
    bool ok = self.notes && visit(&self, vg_pickled_at(pickle, pickle->root), NULL);
    vg_give_record(file->ctx, self.notes, bytes);
    return ok;
}

void vg_tensor_listing_free(vg_context *ctx, vg_tensor_listing *listing) {
    vg_growing_free(ctx, &listing->tensors);
    vg_growing_free(ctx, &listing->text);
    vg_growing_free(ctx, &listing->views);
}

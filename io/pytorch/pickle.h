// Python's pickle format, protocols 2 to 5, read as data.
//
// A pickle is a program for a stack machine. Python's machine imports the functions that the program names and
// calls them, which is why loading a stranger's pickle there can run any code. This machine only writes down
// what would have been called. For example, OrderedDict(a=1) is pickled as
//
//   GLOBAL collections OrderedDict    pushes a global: two texts, and nothing is looked up
//   EMPTY_TUPLE                       pushes the arguments
//   REDUCE                            replaces both by a call that points to them
//   BINUNICODE a, BININT1 1           push a key and a value
//   SETITEM                           moves both into the call's items
//
// The result is a graph of inert objects, which may share parts and have cycles. Whoever reads it recognizes
// the calls that it knows, and ignores the rest.
#ifndef VG_IO_PYTORCH_PICKLE_H
#define VG_IO_PYTORCH_PICKLE_H

#include "io/input.h"
#include "io/pytorch/growing.h"

typedef enum vg_pickled_kind {
    VG_PICKLED_ABSENT, // what asking for a part that is not there gives
    VG_PICKLED_OTHER,  // floats, bytes, and integers beyond 64 bits
    VG_PICKLED_NONE,
    VG_PICKLED_BOOL,
    VG_PICKLED_INTEGER,
    VG_PICKLED_TEXT,
    VG_PICKLED_TUPLE,
    VG_PICKLED_LIST,
    VG_PICKLED_DICT,
    VG_PICKLED_SET,
    VG_PICKLED_GLOBAL,    // a class or function, by name
    VG_PICKLED_CALL,      // of a function
    VG_PICKLED_INSTANCE,  // of a class: a call of its __new__
    VG_PICKLED_PERSISTENT // something outside the pickle, which `arguments` identifies
} vg_pickled_kind;

// Objects and links refer to each other by index. Index 0 is the absent object, and the link after the last.
typedef struct vg_pickled {
    uint8_t kind;
    uint8_t filled_as;          // the kind of container that its items belong to; a call can be filled like one
    int32_t count, first, last; // of the links to its items. A dict's are key, value, key, value, ...
    int32_t state;              // what __setstate__ would get; usually the dict of its attributes
    union {
        int64_t integer;
        struct {
            int32_t start, length; // of a text, in the pickle's bytes
        };
        struct {
            int32_t module, name;
        };
        struct {
            int32_t callable, arguments;
        };
    };
} vg_pickled;

typedef struct vg_pickle_link {
    int32_t object, next;
} vg_pickle_link;

// All zeros holds nothing.
typedef struct vg_pickle {
    char *bytes;
    int64_t size;
    vg_growing objects, links;
    int32_t root;
} vg_pickle;

// Reads `size` bytes, and makes no sense of them yet. Must be followed by vg_pickle_free, even if it fails.
bool vg_pickle_read(vg_pickle *pickle, vg_input *input, int64_t size);

// Builds the graph.
bool vg_pickle_parse(vg_pickle *pickle, const vg_file *file);

void vg_pickle_free(vg_context *ctx, vg_pickle *pickle);

static inline const vg_pickled *vg_pickled_at(const vg_pickle *pickle, int32_t index) {
    return (const vg_pickled *)pickle->objects.items + index;
}

// The item at a link, which then moves on to the next. Absent after the last.
static inline const vg_pickled *vg_pickled_next(const vg_pickle *pickle, int32_t *link) {
    const vg_pickle_link *at = (const vg_pickle_link *)pickle->links.items + *link;
    *link = at->next;
    return vg_pickled_at(pickle, at->object);
}

// Absent unless this is a tuple with such an item. It takes `index` steps.
const vg_pickled *vg_pickled_item(const vg_pickle *pickle, const vg_pickled *tuple, int index);

// Absent unless this is a dict with such a key.
const vg_pickled *vg_pickled_value(const vg_pickle *pickle, const vg_pickled *dict, const char *key);

bool vg_pickled_is_text(const vg_pickle *pickle, const vg_pickled *object, const char *text);

// A global as "module.name", cut short if need be. Empty for any other object.
typedef struct vg_global_name {
    char text[128];
} vg_global_name;

vg_global_name vg_pickled_global(const vg_pickle *pickle, const vg_pickled *object);

#endif

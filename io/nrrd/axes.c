// Which axes of an NRRD run through space and which holds channels, and where its voxels lie.
//
// "sizes: 2 128 128 34" with "space directions: none (3,0,0) (0,3,0) (0,0,10)" is a volume of 128 x 128 x 34
// voxels with two interleaved channels. A file without directions tells its axes apart by "kinds", and failing
// that the first three are those in space. Its "spacings" and "axis mins" then place it, along the axes of LPS
// as in ITK.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/words.h"
#include "io/nrrd/fields.h"

enum { MOST_AXES = 16, MOST_COORDINATES = 4 };

// A fourth coordinate is time.
typedef struct vector {
    bool is_set;
    double values[MOST_COORDINATES];
} vector;

typedef struct axis_list {
    int count;
    int64_t sizes[MOST_AXES];
    vector directions[MOST_AXES];
    int in_space[3]; // the indices of as many as the grid has
} axis_list;

typedef struct world {
    int coordinates; // 0 if the header does not say
    double signs[3]; // that turn them into LPS
} world;

// ---- Fields ----

static bool parse_world(const vg_file *file, const vg_nrrd_fields *fields, world *found) {
    static const struct {
        const char *name;
        double x, y;
    } spaces[] = {{"left-posterior-superior", 1, 1},
                  {"lps", 1, 1},
                  {"right-anterior-superior", -1, -1},
                  {"ras", -1, -1},
                  {"left-anterior-superior", 1, -1},
                  {"las", 1, -1},
                  {"scanner-xyz", 1, 1},
                  {"3d-right-handed", 1, 1},
                  {"3d-left-handed", 1, 1}};
    int64_t coordinates = 0;
    if (!vg_parse_integers(file, &fields->space_dimension, &coordinates, 1, 1)) return false;
    if (coordinates > MOST_COORDINATES) return vg_refuse_field(file, &fields->space_dimension, "at most 4");
    *found = (world){(int)coordinates, {1, 1, 1}};
    if (!fields->space.name) return true;
    for (int i = 0; i < VG_COUNT_OF(spaces); i++) {
        if (!vg_starts_with_word(fields->space.text, spaces[i].name)) continue;
        const char *rest = fields->space.text + strlen(spaces[i].name);
        if (*rest && !vg_is_word(rest, "t") && !vg_is_word(rest, "-time")) continue;
        *found = (world){*rest ? 4 : 3, {spaces[i].x, spaces[i].y, 1}};
        return true;
    }
    return vg_refuse_field(file, &fields->space, "one of NRRD's, such as left-posterior-superior");
}

// Takes "(1,0,0)" or "none" off `*rest`. A vector of NaN is none too. The first one sets an unknown number of
// coordinates.
static bool take_vector(const char **rest, int *coordinates, vector *found) {
    const char *next = vg_skip_space(*rest);
    *found = (vector){0};
    if (vg_starts_with_word(next, "none")) {
        *rest = next + strlen("none");
        return true;
    }
    int count = 0;
    for (char *end; count < MOST_COORDINATES && *next == (count ? ',' : '('); next = vg_skip_space(end)) {
        found->values[count] = strtod(next + 1, &end);
        if (end == next + 1) return false;
        found->is_set |= !isnan(found->values[count++]);
    }
    if (count == 0 || *next != ')') return false;
    *rest = next + 1;
    if (!*coordinates) *coordinates = count;
    return count == *coordinates;
}

static bool parse_vectors(const vg_file *file, const vg_header_field *field, world *space, vector *vectors,
                          int count) {
    if (!field->name) return true;
    const char *rest = field->text;
    int found = 0;
    while (found < count && take_vector(&rest, &space->coordinates, &vectors[found])) found++;
    if (found == count && !*rest) return true;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%d vector(s) of %d numbers", count,
             space->coordinates ? space->coordinates : 3);
    return vg_refuse_field(file, field, wanted);
}

static vg_word word_at(const vg_header_field *field, int index) {
    const char *rest = field->text;
    vg_word word = vg_take_word(&rest);
    while (index-- > 0) word = vg_take_word(&rest);
    return word;
}

// ---- Axes ----

static bool may_be_in_space(const vg_nrrd_fields *fields, const axis_list *axes, int axis) {
    const vg_word kind = word_at(&fields->kinds, axis);
    bool has_directions = false;
    for (int other = 0; other < axes->count; other++) has_directions |= axes->directions[other].is_set;
    if (has_directions) return axes->directions[axis].is_set && !vg_is_word(kind.text, "time");
    return !*kind.text || vg_is_word(kind.text, "domain") || vg_is_word(kind.text, "space") ||
           vg_is_word(kind.text, "none") || strcmp(kind.text, "???") == 0;
}

static bool sort_axes(const vg_file *file, const vg_nrrd_fields *fields, axis_list *axes, vg_lps_grid *grid,
                      vg_image_header *header) {
    int channel_axis = -1;
    bool has_several = false;
    header->shape = VG_SHAPE(1, 1, 1, 1);
    for (int axis = 0; axis < axes->count; axis++) {
        if (grid->axes < 3 && may_be_in_space(fields, axes, axis)) {
            header->shape.dims[3 - grid->axes] = axes->sizes[axis];
            axes->in_space[grid->axes++] = axis;
        } else if (axes->sizes[axis] > 1) {
            has_several |= channel_axis >= 0;
            header->shape.dims[0] = axes->sizes[channel_axis = axis];
        }
    }
    if (grid->axes == 0)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "none of its axes is in space: their kinds are \"%.100s\"", fields->kinds.text);
    header->interleaved = channel_axis >= 0 && channel_axis < axes->in_space[0];
    if (!has_several && (channel_axis < axes->in_space[0] || channel_axis > axes->in_space[grid->axes - 1]))
        return true;
    return vg_file_fail(
        file, VG_ERROR_UNSUPPORTED,
        "its sizes are %.100s, but beside those in space only one axis can be read, which must be "
        "the first or the last",
        fields->sizes.text);
}

// ---- Places ----

// A sample stands for a cell unless it is called a node, and the minimum is then that cell's edge.
static bool place_by_spacings(const vg_file *file, const vg_nrrd_fields *fields, const axis_list *axes,
                              vg_lps_grid *grid) {
    double spacings[MOST_AXES], mins[MOST_AXES], maxs[MOST_AXES];
    for (int axis = 0; axis < MOST_AXES; axis++) spacings[axis] = mins[axis] = maxs[axis] = NAN;
    if (!vg_parse_reals(file, &fields->spacings, spacings, axes->count) ||
        !vg_parse_reals(file, &fields->axis_mins, mins, axes->count) ||
        !vg_parse_reals(file, &fields->axis_maxs, maxs, axes->count))
        return false;
    for (int i = 0; i < grid->axes; i++) {
        const int axis = axes->in_space[i];
        const bool is_node = vg_is_word(word_at(&fields->centers, axis).text, "node");
        const int64_t steps = axes->sizes[axis] - is_node;
        double step = spacings[axis];
        if (isnan(step) && steps > 0) step = (maxs[axis] - mins[axis]) / (double)steps;
        grid->steps[i][i] = isnan(step) ? 1 : step;
        if (!isnan(mins[axis])) grid->origin[i] = mins[axis] + (is_node ? 0 : grid->steps[i][i] / 2);
    }
    return true;
}

// A unit is in quotes, as in: space units: "mm" "mm" "mm".
static bool parse_units(const vg_file *file, const vg_nrrd_fields *fields, const axis_list *axes,
                        vg_lps_grid *grid) {
    const vg_header_field *field = fields->space_units.name ? &fields->space_units : &fields->units;
    for (int i = 0; i < grid->axes; i++) {
        vg_word word = word_at(field, field == &fields->units ? axes->in_space[i] : i);
        char *name = word.text + (*word.text == '"');
        name[strcspn(name, "\"")] = '\0';
        if (i > 0 && !*name) continue;
        const int before = grid->units;
        if (!vg_parse_unit(file, name, &grid->units)) return false;
        if (i > 0 && grid->units != before)
            return vg_refuse_field(file, field, "the same for each axis in space");
    }
    return true;
}

bool vg_nrrd_parse_axes(const vg_file *file, const vg_nrrd_fields *fields, vg_image_header *header) {
    int64_t dimension = 0;
    if (!vg_parse_integers(file, &fields->dimension, &dimension, 1, 1)) return false;
    if (dimension > MOST_AXES) return vg_refuse_field(file, &fields->dimension, "at most 16");
    axis_list axes = {.count = (int)dimension};
    vg_lps_grid grid = {0};
    vector origin = {0};
    world space = {0};
    if (!vg_parse_integers(file, &fields->sizes, axes.sizes, axes.count, 1) ||
        !parse_world(file, fields, &space) ||
        !parse_vectors(file, &fields->space_directions, &space, axes.directions, axes.count) ||
        !parse_vectors(file, &fields->space_origin, &space, &origin, 1) ||
        !sort_axes(file, fields, &axes, &grid, header) || !parse_units(file, fields, &axes, &grid))
        return false;
    const bool has_directions = axes.directions[axes.in_space[0]].is_set;
    if (!has_directions && !place_by_spacings(file, fields, &axes, &grid)) return false;
    for (int row = 0; row < 3; row++) {
        grid.origin[row] = space.signs[row] * (origin.is_set ? origin.values[row] : grid.origin[row]);
        for (int i = 0; i < grid.axes; i++)
            grid.steps[i][row] =
                space.signs[row] *
                (has_directions ? axes.directions[axes.in_space[i]].values[row] : grid.steps[i][row]);
    }
    return vg_geometry_of_grid(file, &grid, &header->geometry);
}

#include "folds.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

size_t case_name_length(const char *file_name) {
    size_t length = strlen(file_name);
    if (length > 7 && strcasecmp(file_name + length - 7, ".nii.gz") == 0) return length - 7;
    return length > 4 && strcasecmp(file_name + length - 4, ".nii") == 0 ? length - 4 : length;
}

// Cuts the next field off `*line`, without the spaces and quotes that spreadsheets put around it.
static char *next_field(char **line) {
    char *field = *line ? strsep(line, ",;\t") : NULL;
    if (!field) return "";
    field += strspn(field, " \"");
    for (size_t length = strlen(field); length > 0 && strchr(" \"", field[length - 1]); length--)
        field[length - 1] = '\0';
    return field;
}

static void add_line(vg_context *ctx, json_t *folds, const char *path, int number, char *line) {
    char *name = next_field(&line), *text = next_field(&line), *end;
    double fold = strtod(text, &end);
    bool is_number = *text && !*end;
    if (!is_number && (json_object_size(folds) == 0 ? !strpbrk(text, "0123456789") : !*name && !*text))
        return; // header or blank
    if (*name) name[case_name_length(name)] = '\0';
    if (!*name || !is_number || !(fold >= 0 && fold <= 1e6) || fold != (int)fold)
        vg_fail(ctx, VG_ERROR_FORMAT,
                "%s, line %d: needs a case and a whole fold number, but has \"%s\" and \"%s\"", path, number,
                name, text);
    else if (json_object_get(folds, name))
        vg_fail(ctx, VG_ERROR_FORMAT, "%s, line %d: case %s is listed twice", path, number, name);
    else
        json_object_set_new_nocheck(folds, name, json_integer((int)fold));
}

json_t *read_folds(vg_context *ctx, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        if (errno != ENOENT) vg_fail(ctx, VG_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    json_t *folds = json_object();
    char *text = NULL;
    size_t room = 0;
    char *rest = getdelim(&text, &room, '\0', file) > 0 ? text : NULL; // the whole file
    if (rest && strncmp(rest, "\xEF\xBB\xBF", 3) == 0) rest += 3;
    const char *line_end = rest && strchr(rest, '\n') ? "\n" : "\r";
    for (int number = 1; rest && vg_ok(ctx); number++) {
        char *line = strsep(&rest, line_end);
        line[strcspn(line, "\r")] = '\0';
        add_line(ctx, folds, path, number, line);
    }
    if (json_object_size(folds) == 0)
        vg_fail(ctx, VG_ERROR_FORMAT, "%s has no line of the form \"case,fold\" in UTF-8", path);
    free(text);
    fclose(file);
    return folds;
}

// What the command shares with the examples: arguments, progress and their output folder.
#ifndef CLI_PROGRAM_H
#define CLI_PROGRAM_H

#include <limits.h>
#include <voxgrad/voxgrad.h>

// Says on stderr what `option` needs, and exits with status 2.
_Noreturn void refuse(const char *option, const char *wanted, const char *text);

// These read getopt's current argument, or refuse it.
int64_t whole_number(const char *option, int64_t least, int64_t most);
double positive_number(const char *option);
void read_patch(int64_t patch[3]);

// The one argument that getopt left over, or NULL.
const char *last_argument(int argc, char **argv, const char *wanted);

// Zeroed memory that the caller frees; NULL if an error is recorded or arises.
void *allocate(vg_context *ctx, int64_t count, size_t size);

double seconds_now(void);

// Empties the terminal's last line.
void erase_bar(void);

// Replaces that line by a bar and the text. In a narrow terminal the bar shrinks or goes, and then the text is
// cut.
void draw_progress(double share, const char *text);

// A bar on a terminal, twenty lines elsewhere. `score` is the latest on held-out data, or NaN.
void show_progress(int64_t done, int64_t steps, double loss, const char *score_name, double score,
                   double seconds_per_step);

// Passes on the set's warnings, and returns the set.
vg_dataset *warn_about(vg_dataset *dataset);

// Ends a line on stderr with the device in use.
void show_device(vg_context *ctx);

// Says on stderr what the GPU's self-test has found since the last call, if anything.
void warn_about_device(vg_context *ctx);

// Makes its missing parents too.
void make_folder(vg_context *ctx, const char *folder);

typedef struct file_path {
    char text[PATH_MAX];
} file_path;

// Empty if it would be too long.
file_path path_in(const char *folder, const char *name);

// A name or path as it is safe to print; NULL gives "".
file_path printable(const char *name);

// Reports the context's error or a failure to write the results, destroys it and gives the exit status.
int finish(vg_context *ctx);

#endif

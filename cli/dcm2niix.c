#include "dcm2niix.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "paths.h"

// Its exit status if only some series could be converted.
enum { PARTLY_CONVERTED = 8 };
enum { MOST_COMPLAINTS = 4, LINE_BYTES = 256 };

typedef struct complaints {
    int count;
    char lines[MOST_COMPLAINTS][LINE_BYTES];
    char worst[LINE_BYTES]; // the first that tells of images that it could not read
} complaints;

// Returns an errno, or 0. No shell sees the names, and the folder's path is absolute, so it is never an option.
// "-g i" ignores the user's own defaults, and "-z n" keeps it from starting a compressor.
static int start(const char *folder, const char *out, const char *log, pid_t *child) {
    const file_path source = resolved(folder);
    const char *words[] = {"dcm2niix", "-g", "i",  "-z", "n",         "-b", "y",
                           "-f",       "%s", "-o", out,  source.text, NULL};
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return error;
    error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error =
            posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!error) error = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

// It repeats a warning for each file, and warns of some things that change no voxel.
static void take_line(complaints *found, const char *line) {
    const bool is_loss = strstr(line, "Error") || strstr(line, "Unsupported transfer syntax") ||
                         strstr(line, "not large enough");
    if (is_loss && !*found->worst) snprintf(found->worst, LINE_BYTES, "%s", line);
    if ((!is_loss && !strstr(line, "Warning")) || strstr(line, "Empty protocol name") ||
        strstr(line, "Unable to determine manufacturer"))
        return;
    for (int i = 0; i < found->count; i++)
        if (strcmp(found->lines[i], line) == 0) return;
    if (found->count < MOST_COMPLAINTS) snprintf(found->lines[found->count++], LINE_BYTES, "%s", line);
}

static complaints read_log(const char *path) {
    complaints found = {0};
    FILE *file = fopen(path, "re");
    for (char line[LINE_BYTES]; file && fgets(line, sizeof line, file);) {
        line[strcspn(line, "\r\n")] = '\0';
        take_line(&found, vg_make_printable(line));
    }
    if (file) fclose(file);
    return found;
}

bool run_dcm2niix(vg_context *ctx, const char *folder, const char *out, bool some_suffice) {
    if (!vg_ok(ctx)) return false;
    const file_path log = path_in(out, "log.txt");
    pid_t child;
    int error = start(folder, out, log.text, &child), status = 0;
    while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    // POSIX lets a failure to start show as this status instead.
    if (WIFEXITED(status) && WEXITSTATUS(status) == 127) error = ENOENT;
    if (error)
        return vg_fail(
            ctx, VG_ERROR_UNSUPPORTED,
            "%s holds DICOM files, which need the program dcm2niix, but it cannot be started: %s; install the "
            "package dcm2niix, as by \"apt install dcm2niix\"",
            folder, strerror(error));
    if (WIFSIGNALED(status))
        return vg_fail(ctx, VG_ERROR_IO, "dcm2niix ended on %s: %s", folder, strsignal(WTERMSIG(status)));
    // What it could convert may be a localizer, while the series that was meant is lost.
    const complaints said = read_log(log.text);
    const int code = WEXITSTATUS(status);
    if ((code != 0 && code != PARTLY_CONVERTED) || (!some_suffice && (code != 0 || *said.worst)))
        return vg_fail(ctx, VG_ERROR_FORMAT, "dcm2niix cannot convert %s%s (status %d): %s",
                       code == 0 || code == PARTLY_CONVERTED ? "all of " : "", folder, code,
                       *said.worst  ? said.worst
                       : said.count ? said.lines[0]
                                    : "it finds no image that it can read");
    for (int i = 0; i < said.count; i++)
        fprintf(stderr, "voxgrad: warning: dcm2niix says of %s: %s\n", printable(folder).text, said.lines[i]);
    return true;
}

// The voxgrad command: picks a subcommand.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "precision.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"train", train_command, "train on a folder of scans, with masks or a table of targets"},
    {"predict", predict_command, "write a mask, a class or a value for each scan"},
    {"evaluate", evaluate_command, "score masks against labels, or predictions against targets"},
    {"quantize", quantize_command, "store a model's weights in 4.5 bits"},
    {"finetune", finetune_command, "adapt a model to other scans with LoRA"},
    {"export", export_command, "write a model as ONNX, for other runtimes"},
    {"gradcheck", gradcheck_command, "compare a model's gradients with finite differences"},
    {"inspect", inspect_command, "describe a scan, a model or a folder of scans"},
    {"devices", devices_command, "list what this machine can compute on"},
};
enum { COMMANDS = sizeof commands / sizeof *commands };

static void print_usage(FILE *stream) {
    fputs("usage: voxgrad COMMAND [arguments]\nTrains 3D models that segment, classify or measure scans, and "
          "applies them.\n\n",
          stream);
    for (int i = 0; i < COMMANDS; i++) fprintf(stream, "  %-11s%s\n", commands[i].name, commands[i].summary);
    fputs("\nEach takes --help and --json. voxgrad --version prints the version.\n\nExamples:\n"
          "  voxgrad train Task04_Hippocampus --fold 0 --out run\n"
          "  voxgrad predict run Task04_Hippocampus --fold 0 --out masks\n"
          "  voxgrad evaluate masks Task04_Hippocampus --fold 0\n",
          stream);
}

// A log, a table or a GPU's device file would otherwise take the place of a closed stream, and get all that is
// printed. Each is opened the wrong way round, so that using it still fails.
static void reserve_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv) {
    reserve_closed_streams();
    // A write beyond a quota then fails with an error, like one to a full disk.
    signal(SIGXFSZ, SIG_IGN);
    keep_kernels_by_default();
    char *for_help[] = {argc > 2 ? argv[2] : NULL, (char[]){"--help"}, NULL};
    bool explains = argc > 2 && strcmp(argv[1], "help") == 0;
    const char *word = explains ? argv[2] : argc > 1 ? argv[1] : "";
    for (int i = 0; i < COMMANDS; i++)
        if (strcmp(word, commands[i].name) == 0)
            return explains ? commands[i].run(2, for_help) : commands[i].run(argc - 1, argv + 1);
    if (strcmp(word, "--version") == 0) {
        printf("voxgrad %s\n", vg_version());
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_usage(stdout);
    } else {
        if (*word) fprintf(stderr, "voxgrad: there is no command \"%s\"\n", printable(word).text);
        print_usage(stderr);
        return 2;
    }
    return fflush(stdout) == 0 ? 0 : 1;
}

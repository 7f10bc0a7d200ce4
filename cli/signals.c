#include "signals.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

static volatile sig_atomic_t noted;

// The first is the cause. Ctrl-C, for one, also ends the reader of a pipe.
static void note(int number) {
    if (!noted) noted = number;
}

static void handle_by(void (*handler)(int), int number, bool only_once) {
    struct sigaction action = {.sa_handler = handler,
                               .sa_flags = (int)(SA_RESTART | (only_once ? SA_RESETHAND : 0))};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

// The system repeats these by itself: SIGXCPU every second, SIGPIPE at every write, and SIGHUP comes from both
// the terminal and the shell. One that is ignored, as under nohup, stays so.
static void handle_repeated_by(void (*handler)(int), int number) {
    struct sigaction before;
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        handle_by(handler, number, false);
}

static void handle_all_by(void (*handler)(int)) {
    handle_by(handler, SIGINT, true);
    handle_by(handler, SIGTERM, true);
    handle_by(handler, SIGUSR1, true); // mpirun passes it on, and no SIGKILL follows
    handle_repeated_by(handler, SIGHUP);
    handle_repeated_by(handler, SIGXCPU);
    handle_repeated_by(handler, SIGPIPE);
}

void catch_closed_pipes(void) {
    handle_repeated_by(note, SIGPIPE);
}

void catch_stop_signals(void) {
    handle_all_by(note);
}

void release_stop_signals(void) {
    if (!noted) handle_all_by(SIG_DFL);
}

int stop_signal(void) {
    return noted;
}

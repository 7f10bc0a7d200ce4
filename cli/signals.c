#include "signals.h"

#include <signal.h>
#include <stddef.h>

static volatile sig_atomic_t noted;

static void note(int number) {
    noted = number;
}

static void handle_by(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL); // mpirun passes it on, and no SIGKILL follows
}

void catch_stop_signals(void) {
    handle_by(note);
}

void release_stop_signals(void) {
    handle_by(SIG_DFL);
}

int stop_signal(void) {
    return noted;
}

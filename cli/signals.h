// Stopping at a good moment when the user or a scheduler asks.
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

// A command that a signal has stopped exits with this plus the signal's number, as the shell would report it.
enum { SIGNAL_STATUS = 128 };

// Between these two, SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGXCPU and SIGPIPE are only noted. For the first three,
// a second one of a kind ends the process at once. Once a signal is noted they are not released, so that the
// command can still say where it has stopped.
void catch_stop_signals(void);
void release_stop_signals(void);

// Catches SIGPIPE alone, since a reader such as `head` may leave before the work has begun.
void catch_closed_pipes(void);

// The first signal that was noted, or 0.
int stop_signal(void);

#endif

// Stopping at a good moment when the user or a scheduler asks.
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

// A command that a signal has stopped exits with this plus the signal's number, as the shell would report it.
enum { SIGNAL_STATUS = 128 };

// Between these two, SIGINT, SIGTERM and SIGUSR1 are only noted. A second one of a kind ends the process at
// once.
void catch_stop_signals(void);
void release_stop_signals(void);

// The signal that was noted, or 0.
int stop_signal(void);

#endif

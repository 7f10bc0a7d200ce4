// Elapsed time.
#ifndef VG_OS_CLOCK_H
#define VG_OS_CLOCK_H

// Since an arbitrary start. It never runs backwards, whatever happens to the time of day.
double vg_seconds(void);

#endif

// The locale decides how numbers are written and read. It is the program's, so every change is put back.
#ifndef VG_OS_LOCALE_H
#define VG_OS_LOCALE_H

// What a thread's locale was before a change.
typedef struct vg_saved_locale {
    void *handle;
} vg_saved_locale;

// Both switch only the calling thread, until vg_leave_locale: to the C locale, or to that of the process. The
// second takes the C locale too if the process's decimal point has several bytes.
vg_saved_locale vg_enter_c_locale(void);
vg_saved_locale vg_enter_process_locale(void);
void vg_leave_locale(vg_saved_locale before);

// Calls a function that may change the thread's locale or the process's LC_NUMERIC, and puts both back. Such
// calls take turns across the process, so that no thread saves what another's function has set.
void vg_call_keeping_locale(void (*function)(void *), void *argument);

#endif

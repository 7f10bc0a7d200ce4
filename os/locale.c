#include "os/locale.h"

#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "os/threads.h"

// The C locale is built in, so making it takes no memory.
vg_saved_locale vg_enter_c_locale(void) {
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return (vg_saved_locale){uselocale(c ? c : LC_GLOBAL_LOCALE)};
}

vg_saved_locale vg_enter_process_locale(void) {
    vg_saved_locale before = {uselocale(LC_GLOBAL_LOCALE)};
    if (strlen(nl_langinfo(RADIXCHAR)) > 1) vg_enter_c_locale();
    return before;
}

void vg_leave_locale(vg_saved_locale before) {
    locale_t used = uselocale(before.handle);
    if (used != LC_GLOBAL_LOCALE) freelocale(used);
}

void vg_call_keeping_locale(void (*function)(void *), void *argument) {
    static vg_mutex turn = VG_MUTEX_INITIALIZER;
    char numeric[NAME_MAX + 1];
    vg_mutex_lock(&turn);
    locale_t own = uselocale((locale_t)0);
    snprintf(numeric, sizeof numeric, "%s", setlocale(LC_NUMERIC, NULL));
    function(argument);
    if (strcmp(numeric, setlocale(LC_NUMERIC, NULL)) != 0) setlocale(LC_NUMERIC, numeric);
    uselocale(own);
    vg_mutex_unlock(&turn);
}

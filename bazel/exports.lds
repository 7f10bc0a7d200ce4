/* Hidden visibility covers our own symbols; this hides those that the gold linker adds. */
{
    global: vg_*;
    local: *;
};

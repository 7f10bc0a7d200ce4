// The flags that get past two faults of a case.
#ifndef CLI_READING_FLAGS_H
#define CLI_READING_FLAGS_H

#include "arguments.h"

typedef struct reading_flag_table {
    flag rows[3];
} reading_flag_table;

// A table for read_arguments that fills `options`. Masks have no NaN voxels to fill.
reading_flag_table reading_flag_rows(vg_dataset_options *options, bool for_masks);

#endif

#include "reading_flags.h"

reading_flag_table reading_flag_rows(vg_dataset_options *options, bool for_masks) {
    reading_flag_table table = {
        {{"assume-same-grid", "", "pair a case's files voxel for voxel, whatever their transforms say",
          .on = &options->assume_same_grid}}};
    if (!for_masks)
        table.rows[1] = (flag){"fill-nan", "", "give NaN voxels the least value of their channel",
                               .on = &options->fill_nan};
    return table;
}

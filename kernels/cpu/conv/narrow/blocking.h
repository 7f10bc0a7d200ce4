// Layers with few channels, which would leave most lanes of a channels-last kernel idle. Here the vectors run
// along the positions instead, for the forward pass and the input gradient in f32.
//
// A task takes a box of H x W positions and walks along D. It copies each input plane of the box once, halo and
// zero padding included, into a ring of planes in scratch memory, with a flat array for each channel. In such
// an array a tap is a constant offset. For a box of 2 x 4 and a kernel of 3 x 3, the rows are 6 apart:
//
//   inputs    0  1  2  3  4  5      outputs   0  1  2  3  .  .      output j reads the inputs j + 6 h + w,
//             6  7  8  9 10 11                6  7  8  9            for the taps h, w = 0, 1, 2
//            12 13 14 15 16 17
//            18 19 20 21 22 23
//
// So the product knows nothing of rows. It computes the outputs marked with a dot too, and they are dropped
// when the rows go back to channels-last.
//
// Going forward, a stride splits the input into phases, each with its own array. In the input gradient it
// splits the output into phases, each with its own taps. A dilation along D or H splits the layer into lattices
// that are convolved apart, so the halo stays as thin as without one.
//
// A tile of one or two outputs, as in a depthwise layer, spends its time loading inputs. Then the taps along W
// are summed apart, as if each were an output, and a second pass adds those partial sums with their shifts.
//
// With Winograd's method, which is applied along D alone, a few planes at a time are transformed to its points,
// and each point is a product over one plane. That halves the multiplications of a 3 x 3 x 3 kernel, and rounds
// far less than on all three axes.
//
// Each output is one sum in a fixed order, so no cut into boxes or tasks changes a bit.
#ifndef VG_KERNELS_CPU_CONV_NARROW_BLOCKING_H
#define VG_KERNELS_CPU_CONV_NARROW_BLOCKING_H

#include "kernels/cpu/tasks.h"

// For position j of its output phase, a tap reads element j + shift of its input phase.
typedef struct vg_narrow_tap {
    int64_t read_phase, write_phase, shift;
} vg_narrow_tap;

// In lattice l, element j of phase p is index read_first + l lattice_step + p phase_step + j read_step of the
// input, and index l + p + j write_step of the output.
typedef struct vg_narrow_axis {
    int64_t lattices, read_phases, write_phases;
    int64_t read_first, lattice_step, phase_step, read_step, write_step;
    int64_t reach; // the largest shift
    vg_cut boxes;  // of the positions
    vg_narrow_tap taps[VG_MOST_NARROW_TAPS];
} vg_narrow_axis;

typedef struct vg_narrow_blocking {
    const vg_simd *simd;
    const vg_conv *conv;
    bool backwards;
    int points, tile_depth; // of Winograd's method along D, and its output planes; both 1 without it
    vg_narrow_axis axes[3];
    int64_t read, written; // channels of a group
    vg_cut groups;         // of which a task takes several if they are small
    int64_t partials;      // for each written channel: 1, or the taps along W if they are summed apart
    int outputs;           // a panel of a group's partial sums,
    int64_t panels, tile;  // their number, and the positions in a tile
    // In bytes: a row; the array of one channel; all arrays of one plane. The last two for inputs and for sums.
    int64_t row_bytes, input_bytes, input_plane_bytes, sum_bytes, sum_plane_bytes;
    int64_t partial_bytes; // of one group's partial sums
    int64_t ring_planes;   // for each phase
    double cycles;         // the estimated time on one core
} vg_narrow_blocking;

// Depends on shapes alone, and leaves D in one piece. False if the layer is none for these kernels.
bool vg_block_narrow(const vg_context *ctx, const vg_call *call, bool by_winograd,
                     vg_narrow_blocking *blocking);

// Cuts D so that this many threads have enough tasks.
void vg_spread_narrow(vg_narrow_blocking *blocking, int64_t threads);

int64_t vg_narrow_tasks(const vg_narrow_blocking *blocking);

// A thread's scratch memory holds the ring, the planes at Winograd's points, the sums and the partial sums.
static inline int64_t vg_narrow_input_planes(const vg_narrow_blocking *blocking) {
    return blocking->axes[0].read_phases * blocking->ring_planes +
           (blocking->points > 1 ? blocking->points : 0);
}

static inline int64_t vg_narrow_scratch_bytes(const vg_narrow_blocking *blocking) {
    return vg_narrow_input_planes(blocking) * blocking->input_plane_bytes +
           blocking->points * blocking->sum_plane_bytes + blocking->partial_bytes;
}

#endif

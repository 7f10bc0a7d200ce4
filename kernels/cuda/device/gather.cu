// Gathers and scatters. A thread takes one element of the dense side. The atomics are all on integers, whose
// sum and maximum are the same in any order.
#include "fixed_sums.cuh"

// Elements of any type move as integers of their size.
INLINE vg_index bits_at(const vg_gather_arguments &p, const void *values, vg_index i) {
    return label_at({values, p.element_bytes}, i);
}

INLINE void set_bits(const vg_gather_arguments &p, void *values, vg_index i, vg_index bits) {
    if (p.element_bytes == 1) ((unsigned char *)values)[i] = (unsigned char)bits;
    if (p.element_bytes == 4) ((unsigned *)values)[i] = (unsigned)bits;
    if (p.element_bytes == 8) ((vg_index *)values)[i] = bits;
}

// Where element `i` is on both sides. `base` is -1 for an index out of range, which labels.c reports.
struct places {
    vg_index base = 0, dense = 0;

    __device__ places(const vg_gather_arguments &p, vg_index i) {
        vg_index among_indices = 0;
#pragma unroll 1
        for (int level = 0; level < p.table.rank; level++) {
            vg_index outer = i / p.table.size[level], j = i - outer * p.table.size[level];
            base += j * p.table.step[0][level];
            among_indices += j * p.table.step[1][level];
            dense += j * p.table.step[2][level];
            i = outer;
        }
        vg_index index = label_at(p.indices, among_indices);
        if (index < 0 && p.allows_negative) index += p.length;
        base = within(index, p.length) ? base + index * p.stride : -1;
    }
};

KERNEL(VG_BLOCK) gather(vg_gather_arguments p) {
    FOR_EACH (i, p.count) {
        places at(p, i);
        bool reads = at.base >= 0 && (!p.sums.words || p.sums.words[at.base] == i + 1);
        set_bits(p, p.dense, i, reads ? bits_at(p, p.base, at.base) : 0);
    }
}

KERNEL(VG_BLOCK) scatter(vg_gather_arguments p) {
    FOR_EACH (i, p.count) {
        places at(p, i);
        if (at.base < 0) continue;
        if (p.method == VG_SCATTER_ADD_REALS) {
            add_term(p.sums, at.base, ((const real *)p.dense)[at.dense]);
        } else if (p.method == VG_SCATTER_COMPETE) {
            atomicMax(p.sums.words + at.base, (unsigned long long)at.dense + 1);
        } else {
            vg_index bits = bits_at(p, p.dense, at.dense);
            if (p.method == VG_SCATTER_WRITE)
                set_bits(p, p.base, at.base, bits);
            else
                atomicAdd(p.sums.words + at.base, (unsigned long long)bits);
        }
    }
}

// Writes the whole base: its start, with whatever a scatter has left in the sums.
KERNEL(VG_BLOCK) write_base(vg_gather_arguments p) {
    FOR_EACH (i, p.base_count) {
        if (p.method == VG_SCATTER_ADD_REALS) {
            ((real *)p.base)[i] = (p.start ? ((const real *)p.start)[i] : 0) + sum_at(p.sums, i);
            continue;
        }
        unsigned long long bits = p.start ? bits_at(p, p.start, i) : 0,
                           word = p.sums.words ? p.sums.words[i] : 0;
        // The upper bound keeps a GPU that computed wrong winners alive, for the self-test to set it aside.
        bool has_winner = p.method == VG_SCATTER_COMPETE && within(word - 1, p.count);
        set_bits(p, p.base, i, has_winner ? bits_at(p, p.dense, word - 1) : bits + word);
    }
}

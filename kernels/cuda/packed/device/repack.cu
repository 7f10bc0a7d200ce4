// Between planar f32 and packed values. A thread moves one chunk of four neighbouring voxels, so that both
// sides are read and written 16 bytes at a time. Slices begin at multiples of four.
#include "packed.cuh"

INLINE float *planar_at(const vg_repack_arguments &p, const stream &s, int i, vg_index voxel) {
    return p.planar + s.sample * p.sample_step + (s.chunk * CHUNK + i) * p.grid.voxels + voxel;
}

INLINE vg_index packed_index(const vg_repack_arguments &p, const stream &s, vg_index voxel) {
    return (s.sample * p.grid.voxels + voxel) * p.packed.chunks + s.chunk;
}

KERNEL(VG_BLOCK) pack(vg_repack_arguments p) {
    stream s(p.grid, p.packed.chunks);
#pragma unroll 1
    for (vg_index voxel = s.first + 4 * s.row; s.has_work && voxel < s.end; voxel += 4 * s.rows) {
        chunk_values values[4] = {};
        FOR_UNROLLED (i, CHUNK) {
            if (s.chunk * CHUNK + i >= p.packed.channels) continue;
            const float *from = planar_at(p, s, i, voxel);
            if (p.grid.voxels % 4 == 0) {
                float4 four = *(const float4 *)from;
                values[0].at[i] = four.x, values[1].at[i] = four.y;
                values[2].at[i] = four.z, values[3].at[i] = four.w;
            } else {
                FOR_UNROLLED (v, 4) values[v].at[i] = voxel + v < s.end ? from[v] : 0;
            }
        }
        FOR_UNROLLED (v, 4)
            if (voxel + v < s.end)
                ((uint4 *)p.packed.values)[packed_index(p, s, voxel + v)] = narrowed(values[v]);
    }
}

KERNEL(VG_BLOCK) unpack(vg_repack_arguments p) {
    stream s(p.grid, p.packed.chunks);
    if (!s.has_work) return;
    normalizer normalize(p.packed, s.sample, s.chunk);
#pragma unroll 1
    for (vg_index voxel = s.first + 4 * s.row; voxel < s.end; voxel += 4 * s.rows) {
        chunk_values values[4];
        FOR_UNROLLED (v, 4) {
            vg_index index = packed_index(p, s, smaller(voxel + v, s.end - 1));
            uint4 chunk = ((const uint4 *)p.packed.values)[index];
            values[v] = p.gradient
                            ? normalize.gradient_at(widened(chunk), widened(((const uint4 *)p.gradient)[index]))
                            : normalize.read(chunk);
        }
        FOR_UNROLLED (i, CHUNK) {
            if (s.chunk * CHUNK + i >= p.packed.channels) continue;
            float *to = planar_at(p, s, i, voxel);
            if (p.grid.voxels % 4 == 0)
                *(float4 *)to = {values[0].at[i], values[1].at[i], values[2].at[i], values[3].at[i]};
            else
                FOR_UNROLLED (v, 4)
                    if (voxel + v < s.end) to[v] = values[v].at[i];
        }
    }
}

// A warp per line. Its lanes write neighbouring chunks, and most of what they read is in the cache.
KERNEL(VG_BLOCK) fold_taps(vg_fold_arguments p) {
    int line_chunks = p.folded_width * p.packed.chunks;
    FOR_EACH_WARP (line, p.samples * p.lines) {
        const float *from = p.planar + (line / p.lines * (p.channels - 1) * p.lines + line) * p.width;
#pragma unroll 1
        for (int place = threadIdx.x % 32; place < line_chunks; place += 32) {
            int first = place % p.packed.chunks * CHUNK,
                origin = place / p.packed.chunks * p.stride - p.padding;
            int channel = first / p.taps, tap = first % p.taps;
            chunk_values values;
            FOR_UNROLLED (i, CHUNK) {
                int w = origin + tap * p.dilation;
                bool exists = channel < p.channels && (unsigned)w < (unsigned)p.width;
                values.at[i] = exists ? from[channel * p.lines * p.width + w] : 0;
                if (++tap == p.taps) tap = 0, channel++;
            }
            ((uint4 *)p.packed.values)[line * line_chunks + place] = narrowed(values);
        }
    }
}

// Uploads that overlap kernels.
//
// The pool hands out a block while queued kernels still use it, and the first block that fits is usually one
// that the newest kernels have just finished with. A copy stream that wrote straight into it would have to wait
// for those kernels, and would overlap nothing. So the copy stream writes only into a ring of transit buffers,
// and the compute stream moves the bytes on, in its own order and at the speed of device memory:
//
//   copy stream:     wait(emptied)   host -> transit   record(filled)
//   compute stream:  earlier kernels ...               wait(filled)   transit -> block   record(emptied)
//
// An upload thus waits only for the one that had its buffer a whole turn of the ring before. And since the
// compute stream waits for every upload, all is done once that stream is.
#include "kernels/cuda/driver/gpu.h"

// Under this size, the events and the second copy cost about as much as the upload.
enum { SMALLEST_OVERLAPPED = 128 << 10 };

static bool make_event(vg_gpu *gpu, vg_cu_event *event) {
    vg_cu_event made;
    if (!*event && VG_DRIVER_CALL(gpu, cuEventCreate, &made, VG_CU_EVENT_DISABLE_TIMING)) *event = made;
    return *event;
}

static bool make_copy_stream(vg_gpu *gpu) {
    vg_cu_stream made;
    if (!gpu->copy_stream && VG_DRIVER_CALL(gpu, cuStreamCreate, &made, VG_CU_STREAM_NON_BLOCKING))
        gpu->copy_stream = made;
    return gpu->copy_stream;
}

// A buffer counts against the context's limit. Having no room for one is not an error.
static bool make_buffer(vg_gpu *gpu, vg_transit *transit) {
    int64_t *room = gpu->memory.room;
    if (transit->address) return true;
    if (room && *room < (int64_t)VG_TRANSIT_COUNT * VG_TRANSIT_BYTES) return false;
    vg_cu_address address;
    vg_cu_result result = gpu->driver.cuMemAlloc_v2(&address, VG_TRANSIT_BYTES);
    if (result == VG_CU_ERROR_OUT_OF_MEMORY || !vg_gpu_check(gpu, "cuMemAlloc", result)) return false;
    if (room) *room -= VG_TRANSIT_BYTES;
    transit->address = address;
    return true;
}

// Waiting for an event that has never been recorded waits for nothing.
static bool pass_through(vg_gpu *gpu, const vg_transit *transit, vg_cu_address to, const void *from,
                         size_t bytes) {
    return VG_DRIVER_CALL(gpu, cuStreamWaitEvent, gpu->copy_stream, transit->emptied, 0) &&
           VG_DRIVER_CALL(gpu, cuMemcpyHtoDAsync_v2, transit->address, from, bytes, gpu->copy_stream) &&
           VG_DRIVER_CALL(gpu, cuEventRecord, transit->filled, gpu->copy_stream) &&
           VG_DRIVER_CALL(gpu, cuStreamWaitEvent, gpu->stream, transit->filled, 0) &&
           VG_DRIVER_CALL(gpu, cuMemcpyDtoDAsync_v2, to, transit->address, bytes, gpu->stream) &&
           VG_DRIVER_CALL(gpu, cuEventRecord, transit->emptied, gpu->stream);
}

void vg_gpu_queue_upload(vg_gpu *gpu, void *to, const void *pinned, size_t bytes) {
    vg_transit *transit = &gpu->transits[gpu->next_transit];
    if (bytes < SMALLEST_OVERLAPPED || !make_buffer(gpu, transit)) {
        vg_command upload = {"cuMemcpyHtoDAsync_v2", .size = (int64_t)bytes, .kind = VG_COMMAND_UPLOAD,
                             .argument_bytes = sizeof(vg_copy_ends)};
        if (vg_ok(gpu->ctx)) vg_gpu_enqueue(gpu, upload, &(vg_copy_ends){to, pinned});
        return;
    }
    if (!vg_gpu_flush(gpu) || !make_copy_stream(gpu) || !make_event(gpu, &transit->filled) ||
        !make_event(gpu, &transit->emptied))
        return;
    gpu->next_transit = (gpu->next_transit + 1) % VG_TRANSIT_COUNT;
    if (pass_through(gpu, transit, (uintptr_t)to, pinned, bytes)) return;
    // The events do not cover the part that was queued.
    VG_DRIVER_CALL(gpu, cuStreamSynchronize, gpu->copy_stream);
    VG_DRIVER_CALL(gpu, cuStreamSynchronize, gpu->stream);
}

void vg_gpu_free_transits(vg_gpu *gpu) {
    for (int i = 0; i < VG_TRANSIT_COUNT; i++) {
        vg_transit *transit = &gpu->transits[i];
        if (transit->address) {
            VG_DRIVER_CALL(gpu, cuStreamSynchronize, gpu->stream);
            VG_DRIVER_CALL(gpu, cuMemFree_v2, transit->address);
            if (gpu->memory.room) *gpu->memory.room += VG_TRANSIT_BYTES;
        }
        if (transit->filled) gpu->driver.cuEventDestroy_v2(transit->filled);
        if (transit->emptied) gpu->driver.cuEventDestroy_v2(transit->emptied);
        *transit = (vg_transit){0};
    }
}

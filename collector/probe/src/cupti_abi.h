// The small part of CUPTI's binary interface that the probe uses, so that it builds
// with no CUDA headers. These offsets are the same from CUDA 12.1 to 13.2, and
// fixtures/cupti/check_abi.c checks them against NVIDIA's headers. Records grow
// at their ends between versions, so only CUPTI's own iterator may step past one.
#ifndef KERNELIGHT_CUPTI_ABI_H
#define KERNELIGHT_CUPTI_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { VERSION_12_6 = 24, VERSION_12_9 = 27, VERSION_13_0_UPDATE_1 = 130001, VERSION_13_1_UPDATE_1 = 130101 };
enum { RESULT_END_OF_BUFFER = 12, RESULT_MULTIPLE_SUBSCRIBERS = 39 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2 };
enum { SITE_EXIT = 1, THREAD_ID_SYSTEM = 1, FLUSH_FORCED = 1 };
enum {
    KIND_MEMCPY = 1,
    KIND_MEMSET = 2,
    KIND_DRIVER = 4,
    KIND_RUNTIME = 5,
    KIND_DEVICE = 8,
    KIND_KERNEL = 10,
    KIND_PEER_COPY = 22,
};

struct kernel_record {
    uint32_t kind;
    uint16_t unused0, registers;
    uint64_t unused1, start, end, unused2;
    uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared, unused3[2], correlation;
    uint64_t unused4;
    const char *name;
    uint32_t unused5[11], graph;
};

// This serves a memcpy and a memset. A memset has its value in the four bytes after the kind.
struct memory_record {
    uint32_t kind;
    uint8_t direction, source, destination, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, unused[6], graph;
};

struct peer_copy_record {
    uint32_t kind, unused0;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, source_device, unused1, destination_device, unused2, correlation, unused3[4],
        graph;
};

struct api_record {
    uint32_t kind, callback;
    uint64_t start, end;
    uint32_t process, thread, correlation;
};

typedef void buffer_request_fn(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void buffer_complete_fn(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
typedef void api_callback_fn(void *user, int domain, uint32_t callback, const int *site);

// These are CUPTI's functions, as load_cupti finds them.
struct cupti {
    uint32_t version;
    int (*get_version)(uint32_t *version);
    int (*result_string)(int result, const char **text);
    int (*subscribe)(void **subscriber, api_callback_fn *callback, void *user);
    int (*unsubscribe)(void *subscriber);
    int (*enable_domain)(uint32_t enable, void *subscriber, int domain);
    int (*callback_name)(int domain, uint32_t callback, const char **name);
    int (*set_thread_id_type)(int type);
    int (*register_callbacks)(buffer_request_fn *requested, buffer_complete_fn *completed);
    int (*enable)(int kind);
    int (*enable_and_dump)(int kind);
    int (*disable)(int kind);
    int (*enable_driver_api)(uint32_t callback, uint8_t enable);
    int (*enable_runtime_api)(uint32_t callback, uint8_t enable);
    int (*flush_all)(uint32_t flags);
    int (*next_record)(uint8_t *buffer, size_t used, void **record);
    int (*dropped_records)(void *context, uint32_t stream, size_t *dropped);
    int (*finalize)(void);
};

#endif

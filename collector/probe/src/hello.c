// Builds the Hello frame from what only the process itself can say. The agent reads the rest from /proc.
#include "probe.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { MAX_DEVICES = 64 };

// add_devices appends a JSON object for each GPU. It calls nothing that would create a CUDA context.
static void add_devices(struct text *json) {
    void *driver = loaded_library("libcuda.so");
    if (!driver) {
        return;
    }
    int (*get_count)(int *) = (int (*)(int *))dlsym(driver, "cuDeviceGetCount");
    int (*get_device)(int *, int) = (int (*)(int *, int))dlsym(driver, "cuDeviceGet");
    int (*get_name)(char *, int, int) = (int (*)(char *, int, int))dlsym(driver, "cuDeviceGetName");
    int (*get_uuid)(uint8_t *, int) = (int (*)(uint8_t *, int))dlsym(driver, "cuDeviceGetUuid_v2");
    int (*get_state)(int, unsigned *, int *) =
        (int (*)(int, unsigned *, int *))dlsym(driver, "cuDevicePrimaryCtxGetState");
    int count = 0;
    if (!get_count || !get_device || !get_name || !get_uuid || !get_state || get_count(&count) != 0) {
        return;
    }
    for (int ordinal = 0; ordinal < count && ordinal < MAX_DEVICES; ordinal++) {
        int device = 0, active = 0;
        unsigned flags;
        char name[96] = "";
        uint8_t uuid[16];
        text_add(json, "%s{", ordinal ? "," : "");
        bool has_name = get_device(&device, ordinal) == 0 && get_name(name, sizeof name - 1, device) == 0;
        if (has_name && get_uuid(uuid, device) == 0) {
            bool has_context = get_state(device, &flags, &active) == 0 && active;
            text_add(json, "\"active\":%s,\"name\":", has_context ? "true" : "false");
            text_add_json(json, name);
            text_add(json, ",\"uuid\":\"GPU");
            for (size_t i = 0; i < sizeof uuid; i++) {
                bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
                text_add(json, starts_group ? "-%02x" : "%02x", uuid[i]);
            }
            text_add(json, "\"");
        }
        text_add(json, "}");
    }
}

// add_environment appends the variables that give a worker's ranks, as JSON members. The agent cannot read them
// itself, because setproctitle wipes /proc/PID/environ.
static void add_environment(struct text *json) {
    static const char *const names[] = {"RANK",        "WORLD_SIZE", "SGLANG_DP_RANK", "LOCAL_WORLD_SIZE",
                                        "MASTER_ADDR", "MASTER_PORT"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *value = getenv(names[i]);
        text_add(json, "%s\"%s\":", i ? "," : "", names[i]);
        text_add_json(json, value ? value : "");
    }
}

void describe_process(struct text *json) {
    text_add(json, "{\"busy\":%s,\"probe\":{\"devices\":[", tracing.recording ? "true" : "false");
    add_devices(json);
    text_add(json, "],\"environment\":{");
    add_environment(json);
    struct text why_not = {0};
    text_add(json, "},\"cupti_missing\":");
    text_add_json(json, has_cupti(&why_not) ? "" : why_not.bytes);
    text_add(json, ",\"holds_cupti\":%s", is_subscribed() ? "true" : "false");
    text_add(json, ",\"cupti_taken\":%s", tracing.cupti_is_taken ? "true" : "false");
    text_add(json, ",\"cuda_driver\":%d,\"cuda_runtime\":%d,\"nccl\":%d}}", cuda_driver_version(),
             cuda_runtime_version(), library_version("libnccl.so", "ncclGetVersion"));
}

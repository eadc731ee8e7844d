// Switches CUPTI's recording of device work and of API calls on and off.
#include "probe.h"

#include <string.h>

// Kernels go on after memcpys and memsets, and off before them: CUPTI leaks memory
// for a graph's memcpys and memsets while their kinds are off.
static const int device_kinds[] = {KIND_MEMCPY, KIND_MEMSET, KIND_KERNEL, KIND_PEER_COPY};

static atomic_bool device_work_is_on;
static bool whole_api_is_on; // set where CUPTI cannot enable single calls

// launches_or_waits reports whether a CUDA call of that name starts device work or waits for it.
static bool launches_or_waits(const char *call) {
    static const char *const parts[] = {"Launch", "Memcpy", "Memset", "Synchronize", "StreamWait"};
    for (size_t i = 0; i < COUNT(parts); i++) {
        if (strstr(call, parts[i])) {
            return !strstr(call, "Node"); // Calls on nodes only build graphs.
        }
    }
    return false;
}

// switch_call turns the recording of one API call on or off. It returns -1 if this CUPTI cannot do that.
static int switch_call(int domain, uint32_t callback, bool on) {
    int (*enable)(uint32_t, uint8_t) = domain == DOMAIN_DRIVER ? cupti.enable_driver_api : cupti.enable_runtime_api;
    return enable ? enable(callback, on) : -1;
}

void enable_calls(void) {
    bool any_enabled = false;
    for (int domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
            const char *name = NULL;
            if (cupti.callback_name(domain, callback, &name) == 0 && name && launches_or_waits(name)) {
                tracing.api_names[domain][callback] = name;
                any_enabled |= switch_call(domain, callback, true) == 0;
            }
        }
    }
    whole_api_is_on = !any_enabled;
    if (whole_api_is_on) {
        cupti.enable(KIND_DRIVER);
        cupti.enable(KIND_RUNTIME);
    }
}

void disable_calls(void) {
    for (int domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
            if (atomic_exchange(&tracing.api_names[domain][callback], NULL)) {
                switch_call(domain, callback, false);
            }
        }
    }
    if (whole_api_is_on) {
        cupti.disable(KIND_DRIVER);
        cupti.disable(KIND_RUNTIME);
    }
    whole_api_is_on = false;
}

void disable_device_work(void) {
    for (size_t i = COUNT(device_kinds); device_work_is_on && i-- > 0;) {
        cupti.disable(device_kinds[i]);
    }
    device_work_is_on = false;
}

bool enable_device_work(struct text *why_not) {
    device_work_is_on = true; // first, so that a partial failure is undone too
    for (size_t i = 0; i < COUNT(device_kinds); i++) {
        if (!cupti_succeeded(cupti.enable(device_kinds[i]), "trace the GPU", why_not)) {
            return false;
        }
    }
    return true;
}

void forget_device_work(void) { device_work_is_on = false; }

// Loads CUPTI at the first capture, and turns its result codes into messages.
#include "probe.h"

#include <dlfcn.h>

struct cupti cupti;

bool load_cupti(struct text *why_not) {
    if (cupti.version) {
        return true;
    }
    void *library = open_cupti(why_not);
    if (!library) {
        return false;
    }
    const char *missing = NULL;
#define LOAD(field, name)                                               \
    if (!(cupti.field = (__typeof__(cupti.field))dlsym(library, name))) \
    missing = name
    LOAD(enable_and_dump, "cuptiActivityEnableAndDump");
    LOAD(enable_driver_api, "cuptiActivityEnableDriverApi");
    LOAD(enable_runtime_api, "cuptiActivityEnableRuntimeApi");
    missing = NULL; // The three above are optional.
    LOAD(get_version, "cuptiGetVersion");
    LOAD(result_string, "cuptiGetResultString");
    LOAD(subscribe, "cuptiSubscribe");
    LOAD(unsubscribe, "cuptiUnsubscribe");
    LOAD(enable_domain, "cuptiEnableDomain");
    LOAD(callback_name, "cuptiGetCallbackName");
    LOAD(set_thread_id_type, "cuptiSetThreadIdType");
    LOAD(register_callbacks, "cuptiActivityRegisterCallbacks");
    LOAD(enable, "cuptiActivityEnable");
    LOAD(disable, "cuptiActivityDisable");
    LOAD(flush_all, "cuptiActivityFlushAll");
    LOAD(next_record, "cuptiActivityGetNextRecord");
    LOAD(dropped_records, "cuptiActivityGetNumDroppedRecords");
    LOAD(finalize, "cuptiFinalize");
    uint32_t version = 0;
    if (missing) {
        text_add(why_not, "its libcupti lacks %s", missing);
    } else if (cupti.get_version(&version) != 0 || version < VERSION_12_6) {
        text_add(why_not, "its CUPTI (API version %u) is older than CUDA 12.6, which the probe needs; try --engine-url",
                 version);
    } else {
        cupti.version = version;
    }
    return cupti.version != 0;
}

bool cupti_succeeded(int result, const char *action, struct text *why_not) {
    const char *text = NULL;
    if (result == RESULT_MULTIPLE_SUBSCRIBERS) {
        text_add(why_not, "another tool holds CUPTI: Nsight, a debugger, or a PyTorch profiler that has run in this "
                          "process; try --engine-url");
    } else if (result != 0) {
        text_add(why_not, "CUPTI could not %s: %s (%d)", action,
                 cupti.result_string(result, &text) == 0 && text ? text : "error", result);
    }
    return result == 0;
}

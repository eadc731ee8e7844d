// The probe is itself the program's NVTX tool. CUPTI could be, but it would then
// have to be loaded from the start, and 13.0 crashes if NVTX comes before CUDA.
#include "probe.h"

#include "nvtx_abi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_DEPTH = 32, MAX_OVERLAPPING = 256, NAME_SIZE = 232, REGISTERED_SIZE = 1 << 20 };

// A range has been opened by the program, and has not been closed yet.
struct range {
    uint64_t key; // a pushed range's domain, or a started range's id
    int64_t start;
    uint32_t thread, capture;
    char name[NAME_SIZE];
};

// A stack holds one thread's pushed ranges. The pop of a range that was pushed before the capture finds the stack
// empty, and is ignored.
struct stack {
    unsigned capture, depth, too_deep;
    uint32_t thread;
    struct range ranges[MAX_DEPTH];
};
static _Thread_local struct stack stack;

// These are the ranges that were started and not pushed. They need not nest, and may end on another thread.
static pthread_mutex_t overlapping_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range overlapping[MAX_OVERLAPPING];

// thread_stack returns the calling thread's stack, emptied if it is left from an earlier capture.
static struct stack *thread_stack(unsigned capture) {
    struct stack *own = &stack;
    if (own->capture != capture) {
        own->capture = capture;
        own->depth = own->too_deep = 0;
        own->thread = (uint32_t)syscall(SYS_gettid);
    }
    return own;
}

// open_range fills in a range that begins now. It copies the name, cut to NAME_SIZE.
static void open_range(struct range *range, const struct stack *own, uint64_t key, const char *name) {
    size_t size = name ? strnlen(name, NAME_SIZE - 1) : 0;
    memcpy(range->name, name ? name : "", size);
    range->name[size] = 0;
    range->key = key;
    range->thread = own->thread;
    range->capture = own->capture;
    range->start = realtime_now();
}

// output_range sends a range that ends now. It names the thread only if the range began and ended on the same one.
static void output_range(const struct range *range, bool on_one_thread) {
    int64_t duration = realtime_now() - range->start;
    struct event event;
    event.name = range->name;
    event.record = (struct wire_record){
        .kind = WIRE_ANNOTATION,
        .fields = on_one_thread ? WIRE_HAS_THREAD : 0,
        .thread = range->thread,
        .start = range->start,
        .duration = duration > 0 ? duration : 0,
    };
    output_events(&event, 1);
}

// message_text returns a range's name, or NULL if it has none or a wide one. A registered string's handle is its
// text.
static const char *message_text(const struct nvtx_attributes *attributes) {
    bool is_text =
        attributes && (attributes->message_type == MESSAGE_ASCII || attributes->message_type == MESSAGE_REGISTERED);
    return is_text ? attributes->message : NULL;
}

// push opens a nested range in a domain, or in the default domain for NULL.
static int push(const void *domain, const char *name) {
    unsigned capture = tracing.nvtx;
    if (capture) {
        struct stack *own = thread_stack(capture);
        if (own->depth == MAX_DEPTH) {
            own->too_deep++;
            output_count_dropped(1);
        } else {
            open_range(&own->ranges[own->depth++], own, (uintptr_t)domain, name);
        }
    }
    return DEPTH_NOT_TRACKED;
}

// domain_pop closes the calling thread's innermost range in a domain.
static int domain_pop(const void *domain) {
    unsigned capture = tracing.nvtx;
    struct stack *own = capture ? thread_stack(capture) : NULL;
    if (own && own->too_deep > 0) {
        own->too_deep--;
        return DEPTH_NOT_TRACKED;
    }
    for (unsigned i = own ? own->depth : 0; i-- > 0;) { // Each domain nests on its own.
        if (own->ranges[i].key == (uintptr_t)domain) {
            output_range(&own->ranges[i], true);
            own->depth--;
            memmove(&own->ranges[i], &own->ranges[i + 1], (own->depth - i) * sizeof(struct range));
            break;
        }
    }
    return DEPTH_NOT_TRACKED;
}

// start_named opens a range that need not nest, and returns its id, or 0 while nothing is recorded.
static uint64_t start_named(const char *name) {
    static _Atomic uint64_t last_id;
    unsigned capture = tracing.nvtx;
    if (!capture) {
        return 0;
    }
    struct range range;
    open_range(&range, thread_stack(capture), ++last_id * MAX_OVERLAPPING, name);
    pthread_mutex_lock(&overlapping_lock);
    size_t slot = 0;
    while (slot < MAX_OVERLAPPING && overlapping[slot].capture == capture) {
        slot++;
    }
    if (slot < MAX_OVERLAPPING) {
        range.key += slot; // The id then gives the slot.
        overlapping[slot] = range;
    }
    pthread_mutex_unlock(&overlapping_lock);
    output_count_dropped(slot == MAX_OVERLAPPING);
    return range.key;
}

// end_range closes a range of start_named. It ignores one that began before this capture.
static void end_range(uint64_t id) {
    unsigned capture = tracing.nvtx;
    if (!capture) {
        return;
    }
    struct range *slot = &overlapping[id % MAX_OVERLAPPING];
    pthread_mutex_lock(&overlapping_lock);
    struct range range = *slot;
    if (range.key == id) {
        slot->capture = 0;
    }
    pthread_mutex_unlock(&overlapping_lock);
    if (range.key == id && range.capture == capture) {
        output_range(&range, range.thread == thread_stack(capture)->thread);
    }
}

// register_string keeps a copy of a name for good, and returns the copy as its handle. It must work while nothing is
// recorded, and takes no lock so that it works after a fork.
static const char *register_string(const void *domain, const char *text) {
    static char texts[REGISTERED_SIZE];
    static atomic_size_t used;
    (void)domain;
    size_t size = text ? strnlen(text, NAME_SIZE - 1) : 0;
    size_t at = atomic_fetch_add(&used, size + 1);
    return at + size < sizeof texts ? memcpy(texts + at, text ? text : "", size) : "(name not kept)";
}

// create_domain gives the same name the same handle, as NVTX promises, and never a null one.
static uintptr_t create_domain(const char *name) {
    uintptr_t hash = 1;
    while (name && *name) {
        hash = hash * 131 + (unsigned char)*name++;
    }
    return hash | (uintptr_t)1 << 63;
}

// These adapt the functions above to the signatures of NVTX's calls.
static int push_named(const char *name) { return push(NULL, name); }
static int push_with_attributes(const struct nvtx_attributes *attributes) {
    return push(NULL, message_text(attributes));
}
static int domain_push(const void *domain, const struct nvtx_attributes *attributes) {
    return push(domain, message_text(attributes));
}
static int pop(void) { return domain_pop(NULL); }
static uint64_t start_with_attributes(const struct nvtx_attributes *attributes) {
    return start_named(message_text(attributes));
}
static uint64_t domain_start(const void *domain, const struct nvtx_attributes *attributes) {
    (void)domain;
    return start_with_attributes(attributes);
}
static void domain_end(const void *domain, uint64_t id) {
    (void)domain;
    end_range(id);
}

// Wide names are not read, but their ranges must still pair up.
static int push_wide(const void *name) {
    (void)name;
    return push(NULL, NULL);
}

// Each library has its own copy of NVTX, and calls this at its first use of it.
EXPORTED int InitializeInjectionNvtx2(const struct nvtx_callbacks *(*export_table)(uint32_t id)) {
    static const struct {
        int module;
        unsigned id;
        nvtx_function function;
    } hooks[] = {
        {MODULE_CORE, CORE_RANGE_START_EX, (nvtx_function)start_with_attributes},
        {MODULE_CORE, CORE_RANGE_START_A, (nvtx_function)start_named},
        {MODULE_CORE, CORE_RANGE_END, (nvtx_function)end_range},
        {MODULE_CORE, CORE_RANGE_PUSH_EX, (nvtx_function)push_with_attributes},
        {MODULE_CORE, CORE_RANGE_PUSH_A, (nvtx_function)push_named},
        {MODULE_CORE, CORE_RANGE_PUSH_W, (nvtx_function)push_wide},
        {MODULE_CORE, CORE_RANGE_POP, (nvtx_function)pop},
        {MODULE_DOMAINS, DOMAIN_RANGE_START_EX, (nvtx_function)domain_start},
        {MODULE_DOMAINS, DOMAIN_RANGE_END, (nvtx_function)domain_end},
        {MODULE_DOMAINS, DOMAIN_RANGE_PUSH_EX, (nvtx_function)domain_push},
        {MODULE_DOMAINS, DOMAIN_RANGE_POP, (nvtx_function)domain_pop},
        {MODULE_DOMAINS, DOMAIN_REGISTER_STRING_A, (nvtx_function)register_string},
        {MODULE_DOMAINS, DOMAIN_CREATE_A, (nvtx_function)create_domain},
    };
    const struct nvtx_callbacks *callbacks = export_table(EXPORT_CALLBACKS);
    for (size_t i = 0; callbacks && i < COUNT(hooks); i++) {
        nvtx_function **table = NULL;
        unsigned size = 0;
        if (callbacks->get_table(hooks[i].module, &table, &size) && hooks[i].id < size && table[hooks[i].id]) {
            *table[hooks[i].id] = hooks[i].function;
        }
    }
    return callbacks != NULL;
}

// offer_nvtx names the probe to the copies of NVTX that have not started yet, so
// that one variable is enough at launch. setenv could free the array under
// another thread's getenv; this swaps in a new one and leaves the old.
void offer_nvtx(void) {
    Dl_info self;
    char **old = environ, *entry;
    if (!old || getenv("NVTX_INJECTION64_PATH") || !dladdr((void *)offer_nvtx, &self) ||
        asprintf(&entry, "NVTX_INJECTION64_PATH=%s", self.dli_fname) < 0) {
        return;
    }
    size_t count = 0;
    while (old[count]) {
        count++;
    }
    static char **extended_environ; // It stays reachable, so that leak checkers accept it.
    extended_environ = calloc(count + 2, sizeof *extended_environ);
    if (extended_environ) {
        memcpy(extended_environ, old, count * sizeof *extended_environ);
        extended_environ[count] = entry;
        __atomic_compare_exchange_n(&environ, &old, extended_environ, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    }
}

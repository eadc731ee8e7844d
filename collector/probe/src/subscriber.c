// Subscribing claims CUPTI, and is also the way to take it out of the process
// again, which otherwise stays slower. The order is Kineto's: ask for API
// callbacks, force a flush, and then, as a runtime call returns, unsubscribe and
// finalize. The call must also be a launch, so that finalizing never happens on
// a second thread while the one that drives the GPU goes on launching.
//
// This waits for the worker's next launch, however long: a worker that makes
// none may be inside a CUDA call, waiting for a collective.
#include "probe.h"

#include <string.h>

enum { UNSUBSCRIBED, SUBSCRIBED, FINALIZE_WANTED, FINALIZING };
static atomic_int state;
static void *subscriber;
static atomic_bool is_launch[MAX_CALLBACK_ID]; // by a runtime call's id

static void on_api_call(void *user, int domain, uint32_t callback, const int *site) {
    (void)user;
    if (inert || domain != DOMAIN_RUNTIME || *site != SITE_EXIT || callback >= MAX_CALLBACK_ID || !is_launch[callback]) {
        return;
    }
    int wanted = FINALIZE_WANTED;
    if (!atomic_compare_exchange_strong(&state, &wanted, FINALIZING)) {
        return;
    }
    cupti.unsubscribe(subscriber);
    if (cupti.finalize() == 0) {
        forget_device_work();
        buffers_trim(true);
    } else {
        disable_device_work();
    }
    state = UNSUBSCRIBED;
}

static void find_launches(void) {
    for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
        const char *name = NULL;
        if (cupti.callback_name(DOMAIN_RUNTIME, callback, &name) == 0 && name) {
            is_launch[callback] = strstr(name, "LaunchKernel") || strstr(name, "GraphLaunch");
        }
    }
}

int subscribe(void) {
    int found = FINALIZE_WANTED;
    while (!atomic_compare_exchange_strong(&state, &found, SUBSCRIBED) && found == FINALIZING) {
        found = FINALIZE_WANTED;
        sleep_for(MILLISECOND);
    }
    if (found == FINALIZE_WANTED) { // The worker has been idle since the last capture.
        cupti.enable_domain(false, subscriber, DOMAIN_RUNTIME);
        return 0;
    }
    int result = cupti.subscribe(&subscriber, on_api_call, NULL);
    tracing.cupti_is_taken = result == RESULT_MULTIPLE_SUBSCRIBERS;
    state = result == 0 ? SUBSCRIBED : UNSUBSCRIBED;
    return result;
}

void unsubscribe(void) {
    cupti.unsubscribe(subscriber);
    state = UNSUBSCRIBED;
}

bool is_subscribed(void) { return state != UNSUBSCRIBED; }

// After finalize_at_next_launch succeeds, any call into CUPTI could bring it back.
bool finalize_at_next_launch(void) {
    find_launches();
    if (cupti.enable_domain(true, subscriber, DOMAIN_RUNTIME) != 0) {
        return false;
    }
    cupti.flush_all(FLUSH_FORCED);
    state = FINALIZE_WANTED;
    return true;
}

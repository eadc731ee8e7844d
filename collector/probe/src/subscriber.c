// Subscribing claims CUPTI. It is also the way to finalize CUPTI after a capture,
// without which the process stays slower. The order is Kineto's: ask for API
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

// on_api_call is CUPTI's callback, on the worker's own threads. If finalizing is wanted, it does that as a launch
// returns.
static void on_api_call(void *user, int domain, uint32_t callback, const int *site) {
    (void)user;
    if (in_forked_child || domain != DOMAIN_RUNTIME || *site != SITE_EXIT) {
        return;
    }
    if (callback >= MAX_CALLBACK_ID || !is_launch[callback]) {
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

// find_launches fills is_launch from the names of the runtime's calls.
static void find_launches(void) {
    for (uint32_t callback = 1; callback < MAX_CALLBACK_ID; callback++) {
        const char *name = NULL;
        if (cupti.callback_name(DOMAIN_RUNTIME, callback, &name) == 0 && name) {
            is_launch[callback] = strstr(name, "LaunchKernel") || strstr(name, "GraphLaunch");
        }
    }
}

int subscribe(void) {
    // This cancels a finalization that is still wanted, or waits for one that has begun.
    int previous = FINALIZE_WANTED;
    while (!atomic_compare_exchange_strong(&state, &previous, SUBSCRIBED) && previous == FINALIZING) {
        previous = FINALIZE_WANTED;
        sleep_for(MILLISECOND);
    }
    if (previous == FINALIZE_WANTED) { // The worker has been idle since the last capture.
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

bool finalize_at_next_launch(void) {
    find_launches();
    if (cupti.enable_domain(true, subscriber, DOMAIN_RUNTIME) != 0) {
        return false;
    }
    cupti.flush_all(FLUSH_FORCED);
    state = FINALIZE_WANTED;
    return true;
}

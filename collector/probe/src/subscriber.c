// Subscribing claims CUPTI, and is also the way to take it out of the process
// again, which otherwise stays slower. NVIDIA says that is safe only as a CUDA
// call returns. So it waits for the worker's next one, however long: a worker
// that makes none may be inside one, waiting for a collective.
#include "probe.h"

#include <pthread.h>

enum { UNSUBSCRIBED, SUBSCRIBED, FINALIZE_WANTED, FINALIZING };
static atomic_int state;
static void *subscriber;
static _Atomic pthread_t own_thread;

static void on_api_call(void *user, int domain, uint32_t callback, const int *site) {
    (void)user, (void)callback;
    int wanted = FINALIZE_WANTED;
    if ((domain != DOMAIN_DRIVER && domain != DOMAIN_RUNTIME) || *site != SITE_EXIT || inert || pthread_equal(pthread_self(), own_thread) ||
        !atomic_compare_exchange_strong(&state, &wanted, FINALIZING)) {
        return;
    }
    if (cupti.finalize() == 0) {
        forget_device_work();
        buffers_trim(true);
        state = UNSUBSCRIBED;
    } else {
        disable_device_work();
        unsubscribe();
    }
}

static bool watch_calls(bool on) {
    return cupti.enable_domain(on, subscriber, DOMAIN_DRIVER) == 0 && cupti.enable_domain(on, subscriber, DOMAIN_RUNTIME) == 0;
}

int subscribe(void) {
    own_thread = pthread_self();
    int found = FINALIZE_WANTED;
    while (!atomic_compare_exchange_strong(&state, &found, SUBSCRIBED) && found == FINALIZING) {
        found = FINALIZE_WANTED;
        sleep_for(MILLISECOND);
    }
    if (found == FINALIZE_WANTED) { // the worker has been idle since the last capture
        watch_calls(false);
        return 0;
    }
    int result = cupti.subscribe(&subscriber, on_api_call, NULL);
    state = result == 0 ? SUBSCRIBED : UNSUBSCRIBED;
    return result;
}

void unsubscribe(void) {
    cupti.unsubscribe(subscriber);
    state = UNSUBSCRIBED;
}

// After finalize_at_next_call succeeds, any call into CUPTI could bring it back.
bool finalize_at_next_call(void) {
    bool watching = watch_calls(true);
    state = watching ? FINALIZE_WANTED : SUBSCRIBED;
    return watching;
}

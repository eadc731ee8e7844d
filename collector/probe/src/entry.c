// The probe's entry points, and its one thread. Until an agent attaches, that
// thread sleeps in poll and nothing else runs.
#include "probe.h"

#include <pthread.h>
#include <signal.h>

// serve_forever is the probe's thread. It answers agents, and runs their captures one at a time.
static void *serve_forever(void *unused) {
    pthread_setname_np(pthread_self(), "kernelight");
    while (connections_listening()) {
        if (!connections_run_next_capture(run_capture)) {
            connections_poll(-1, 0, -1);
        }
    }
    return unused;
}

// disable_in_child runs in a forked child, which has neither CUDA nor our thread.
// Its copies of the sockets would hide the parent's death from the agent.
static void disable_in_child(void) {
    in_forked_child = true;
    tracing.recording = false;
    tracing.nvtx = 0;
    connections_close_all();
}

// start_probe opens the socket and starts the thread. If either fails, the worker runs on without the probe.
static void start_probe(void) {
    connections_init();
    pthread_atfork(NULL, NULL, disable_in_child);
    if (!injected) { // An injected probe's file is deleted, and the libraries have chosen their NVTX tool already.
        offer_nvtx();
    }

    // The new thread inherits a mask that blocks every signal, so that the program's signals go to its own threads.
    sigset_t all_signals, old_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &old_mask);
    pthread_t thread;
    if (connections_listen() && pthread_create(&thread, NULL, serve_forever, NULL) == 0) {
        pthread_detach(thread);
    } else {
        connections_close_all();
    }
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
}

// The driver calls this inside cuInit, where calling CUDA could deadlock. It
// works as well when called much later, and always reports success, since a
// worker that cannot be recorded must still run.
EXPORTED int InitializeInjection(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_probe);
    return 1;
}

// stub.c calls this, on a thread of its own. It returns what went wrong, or NULL.
EXPORTED const char *kernelight_start_late(void) {
    injected = true;
    InitializeInjection();
    return connections_listening() ? NULL : "it has no descriptor or thread to spare";
}

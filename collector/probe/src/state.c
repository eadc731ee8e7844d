// The state that several layers share. It is defined here, at the bottom, so that no layer depends on a higher one.
#include "probe.h"

struct tracing tracing;
atomic_bool in_forked_child, injected;

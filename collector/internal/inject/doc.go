// Package inject loads the probe into a process that is already running.
//
// One thread is stopped, as by a debugger, and its stack is unwound to check that it is at a safe point: that
// it holds no lock that pthread_create needs. The thread is then diverted to a stub, a short piece of machine
// code, and released. The stub starts a new thread that calls dlopen, restores what it has changed, and returns
// to where the thread was. So the process is traced only for microseconds, and never depends on this process
// staying alive: one write of the thread's registers commits everything.
//
// The stub is written to the unused end of a library's last page of code, because getting fresh memory for it
// would take a call that only a live debugger could undo.
package inject

import "time"

// DefaultSearchTimeout is how long Load should look for a thread at a safe point.
const DefaultSearchTimeout = 5 * time.Second

// ProbePrefix begins the file name of every probe.
const ProbePrefix = "libkernelight-probe-"

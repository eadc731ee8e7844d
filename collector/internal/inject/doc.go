// Package inject loads the probe into a process that is already running.
//
// One thread is stopped, as by a debugger, and its stack is unwound to see that
// it holds no lock that pthread_create needs. It is then pointed at a stub and
// let go. The stub starts a thread that calls dlopen, puts back what it changed,
// and returns to where the thread was. So the process is traced for microseconds,
// and depends on us at no moment: one write of its registers commits everything.
//
// The stub lies in the unused end of a library's last page of code, since getting
// fresh memory for it would take a call that only a live debugger could undo.
package inject

import "time"

// DefaultSearchTimeout is how long Load should look for a thread at a safe point.
const DefaultSearchTimeout = 5 * time.Second

// ProbePrefix begins the file name of every probe.
const ProbePrefix = "libkernelight-probe-"

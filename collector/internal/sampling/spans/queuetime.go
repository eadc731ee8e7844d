package spans

import (
	"sync"
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	// maxHoldTime is how long a request's span is held back for the span with its queue time. It is as long as
	// an exporter may need to send one batch after an outage.
	maxHoldTime = exportTimeout + batchDelay
	// maxUnjoined bounds the held requests and the stored queue times, since the matching span may never come.
	maxUnjoined = 1 << 16
)

// queueTimeJoiner gives SGLang's requests their time in the queue. SGLang's HTTP process exports the request's span,
// and its scheduler exports the wait as another span with the same trace id. Either can arrive first.
// It is safe for concurrent use.
type queueTimeJoiner struct {
	onRequest func(request trace.Event, pid int)

	mu     sync.Mutex
	closed bool
	// Both maps are keyed by trace id.
	queueTimes map[string]int64
	held       map[string]*heldRequest
}

// heldRequest is a request whose queue time has not arrived. When its timer fires, it is passed on without one.
type heldRequest struct {
	request
	timer *time.Timer
}

// newQueueTimeJoiner returns a joiner that calls onRequest once for each request, and never concurrently.
func newQueueTimeJoiner(onRequest func(request trace.Event, pid int)) *queueTimeJoiner {
	return &queueTimeJoiner{onRequest: onRequest, queueTimes: map[string]int64{}, held: map[string]*heldRequest{}}
}

// addQueueTime takes the length of a waiting span. Only a request's first one counts. There can be several,
// because each rank sends one and a retracted request queues again.
func (j *queueTimeJoiner) addQueueTime(traceID string, nanoseconds int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if held := j.held[traceID]; held != nil {
		held.attributes[queueTimeAttribute] = nanoseconds
		j.release(traceID)
		return
	}
	if len(j.queueTimes) == maxUnjoined {
		clear(j.queueTimes)
	}
	if _, known := j.queueTimes[traceID]; !known {
		j.queueTimes[traceID] = nanoseconds
	}
}

// addRequest passes a request on if its time in the queue is known, and otherwise holds it for up to maxHoldTime.
func (j *queueTimeJoiner) addRequest(r request) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if nanoseconds, known := j.queueTimes[r.traceID]; known {
		r.attributes[queueTimeAttribute] = nanoseconds
		delete(j.queueTimes, r.traceID)
	}
	_, hasQueueTime := r.attributes[queueTimeAttribute]
	// A client can give several requests one trace id. Only the first of them is held.
	cannotHold := r.traceID == "" || j.held[r.traceID] != nil || len(j.held) == maxUnjoined
	if hasQueueTime || cannotHold {
		j.onRequest(r.event(), r.pid)
		return
	}
	held := &heldRequest{request: r}
	held.timer = time.AfterFunc(maxHoldTime, func() { j.expire(held) })
	j.held[r.traceID] = held
}

// expire passes on a request whose time in the queue has not come, unless it has been released meanwhile.
func (j *queueTimeJoiner) expire(held *heldRequest) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.held[held.traceID] == held {
		j.release(held.traceID)
	}
}

// release passes on a held request. The caller holds the mutex.
func (j *queueTimeJoiner) release(traceID string) {
	held := j.held[traceID]
	held.timer.Stop()
	delete(j.held, traceID)
	j.onRequest(held.event(), held.pid)
}

// close passes on the requests that are still held. Once it has returned, onRequest is not called again.
func (j *queueTimeJoiner) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closed = true
	for traceID := range j.held {
		j.release(traceID)
	}
}

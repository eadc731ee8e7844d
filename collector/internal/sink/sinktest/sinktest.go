// Package sinktest provides a sink.Sink for tests.
package sinktest

import (
	"slices"
	"sync"

	"github.com/kernelight/kernelight/trace"
)

// Memory keeps everything that it is given. The zero value is ready, and is safe for concurrent use.
type Memory struct {
	mu       sync.Mutex
	nextID   int32
	workers  []trace.Worker
	events   []trace.Event
	warnings []trace.Warning
}

// NewWorkerID counts up from 0.
func (m *Memory) NewWorkerID() int32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nextID++
	return m.nextID - 1
}

// SetWorker adds a worker, or replaces the one with the same id.
func (m *Memory) SetWorker(worker trace.Worker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.IndexFunc(m.workers, func(w trace.Worker) bool { return w.ID == worker.ID }); i >= 0 {
		m.workers[i] = worker
		return
	}
	m.workers = append(m.workers, worker)
}

// Add keeps a copy of the event.
func (m *Memory) Add(event *trace.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = append(m.events, *event)
}

// Warn keeps the warning.
func (m *Memory) Warn(warning trace.Warning) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.warnings = append(m.warnings, warning)
}

// SetStatus discards the status.
func (*Memory) SetStatus(string) {}

// Workers returns the latest description of each worker, in the order of their first appearance.
func (m *Memory) Workers() []trace.Worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.workers)
}

// Events returns the events so far.
func (m *Memory) Events() []trace.Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.events)
}

// Warnings returns the warnings so far.
func (m *Memory) Warnings() []trace.Warning {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.warnings)
}

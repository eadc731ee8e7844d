package main

import (
	"fmt"
	"testing"

	"github.com/kernelight/kernelight/fixtures/mockengine"
)

// mockEngine forwards to fixtures/mockengine.
type mockEngine struct {
	t              *testing.T
	kind, key, url string
	sources        []string
	server         *mockengine.Server
}

func (m *mockEngine) serve() *mockEngine {
	m.server = mockengine.Start(m.t, mockengine.Config{Engine: m.kind, Profiles: m.sources, APIKey: m.key})
	m.url = m.server.URL
	return m
}

func (m *mockEngine) state() string {
	state := m.server.State()
	return fmt.Sprint(state.Starts, state.Stops, state.Profiling)
}

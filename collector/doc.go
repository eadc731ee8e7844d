// Package collector finds the workers on this machine, and records their events and the machine's counters.
// It runs in the agent.
//
// Scope is a stable API. Everything else here exists for rpc and cmd, and is not stable. The work is done
// by the packages under internal:
//
//   - discovery finds workers, with the help of proc, launcher and accelerator.
//   - attach records a worker through its probe or recorder, and inject loads the probe into a running process.
//   - profiler records a vLLM or SGLang server through its built-in profiler.
//   - watch keeps a capture going while workers exit and start, and logtail follows their logs.
//   - sampling runs the counter sources, which sources.go lists.
package collector

//go:build !unix

package watch

// onSaveSignal does nothing, because this system has no SIGUSR1.
func onSaveSignal(func()) (command string, stop func()) { return "", func() {} }

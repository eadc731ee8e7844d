//go:build !linux

package proc

// InNetwork calls open. Only Linux has network namespaces.
func InNetwork(_ int, open func() error) error { return open() }

//go:build !linux

package collector

func inNetworkOf(_ int, open func() error) error { return open() }

//go:build !linux

package rails

import "errors"

func whileLocked(string, func() error) error { return errors.ErrUnsupported }

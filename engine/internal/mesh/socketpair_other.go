//go:build !linux

package mesh

import (
	"errors"
	"os"
)

func socketPair() (first, second *os.File, err error) {
	return nil, nil, errors.New("the engine runs only on Linux")
}

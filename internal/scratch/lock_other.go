//go:build !unix

package scratch

import (
	"errors"
	"io/fs"
	"os"
)

// Windows cannot rename a directory that holds an open file, so no directory is locked or swept there.

func lock(*os.File) error              { return errors.ErrUnsupported }
func tryLock(string) error             { return errors.ErrUnsupported }
func ownedByThisUser(fs.FileInfo) bool { return false }

package shell

import "os/exec"

// AtTerminal is Detached, which on Windows keeps the console.
func AtTerminal(words ...string) *exec.Cmd { return Detached(words...) }

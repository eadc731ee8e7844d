package main

import (
	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/trace/scratch"
)

// Every command first removes what killed runs left in the temporary folder, whether or not it needs that folder.
func init() { cobra.OnInitialize(scratch.SweepTemp) }

package rpc

import "github.com/kernelight/kernelight/rpc/agent"

// RelayPrompt has moved to package agent.
func RelayPrompt(arguments []string) (bool, error) { return agent.RelayPrompt(arguments) }

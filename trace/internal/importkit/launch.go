package importkit

import "strconv"

// Launch is the launch configuration of a kernel.
type Launch struct {
	// Grid and Block are unknown if their first size is 0.
	Grid, Block [3]int64
	// Registers and SharedBytes are -1 if they are unknown.
	Registers, SharedBytes int64
	// Graph is the id of the graph that ran the kernel, or 0 if none did.
	Graph int64
}

// LaunchCache holds the attributes of the launch configurations seen so far, of which a profile has few.
type LaunchCache map[Launch]string

// Attributes returns the known parts of a launch configuration as the JSON of a kernel's attributes, or "".
func (cache LaunchCache) Attributes(launch Launch) string {
	const maxEntries = 1 << 16 // It bounds the memory for a file in which every launch differs.
	if attributes, cached := cache[launch]; cached {
		return attributes
	}
	if len(cache) == maxEntries {
		clear(cache)
	}
	attributes := launch.encode()
	cache[launch] = attributes
	return attributes
}

// encode returns a JSON object with the known parts of the launch, or "" if none is known.
func (l Launch) encode() string {
	var members []byte // Each starts with a comma.
	if l.Grid[0] > 0 {
		members = appendDimensions(members, "grid", l.Grid)
	}
	if l.Block[0] > 0 {
		members = appendDimensions(members, "block", l.Block)
	}
	if l.Registers >= 0 {
		members = appendInteger(members, `,"registers":`, l.Registers)
	}
	if l.SharedBytes >= 0 {
		members = appendInteger(members, `,"shared_bytes":`, l.SharedBytes)
	}
	if l.Graph > 0 {
		members = appendInteger(members, `,"graph":`, l.Graph)
	}
	if len(members) == 0 {
		return ""
	}
	return "{" + string(members[1:]) + "}"
}

func appendDimensions(text []byte, key string, sizes [3]int64) []byte {
	text = appendInteger(text, `,"`+key+`":[`, sizes[0])
	text = appendInteger(text, ",", sizes[1])
	text = appendInteger(text, ",", sizes[2])
	return append(text, ']')
}

func appendInteger(text []byte, prefix string, value int64) []byte {
	return strconv.AppendInt(append(text, prefix...), value, 10)
}

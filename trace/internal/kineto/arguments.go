package kineto

import "github.com/kernelight/kernelight/trace/internal/traceevent"

// These are the args of an event that the importer reads.
const (
	argExternalID = traceevent.FirstArgument + iota
	argCorrelation
	argDevice
	argStream
	argBytes
	argSequence
	argCallStack
	argInElements
	argOutElements
	argDeviceType
	argDeviceID
	argTotalAllocated

	// The rest become the event's attributes, in this order.
	argGrid
	argBlock
	argRegisters
	argSharedBytes
	argShapes
	argInputTypes
	argCollective
	argDtype
	argGroup
	argGroupSize
	argGroupRanks

	fieldCount
	firstAttribute = argGrid
)

var argumentFields = map[string]traceevent.Field{
	"External id":          argExternalID,
	"external id":          argExternalID,
	"correlation":          argCorrelation,
	"device":               argDevice,
	"stream":               argStream,
	"bytes":                argBytes,
	"Seq":                  argSequence,
	"Call stack":           argCallStack,
	"In msg nelems":        argInElements,
	"Out msg nelems":       argOutElements,
	"Device Type":          argDeviceType,
	"Device Id":            argDeviceID,
	"Total Allocated":      argTotalAllocated,
	"grid":                 argGrid,
	"block":                argBlock,
	"registers per thread": argRegisters,
	"shared memory":        argSharedBytes,
	"Input Dims":           argShapes,
	"Input dims":           argShapes,
	"Input type":           argInputTypes,
	"Collective name":      argCollective,
	"dtype":                argDtype,
	"Process Group Name":   argGroup,
	"Group size":           argGroupSize,
	"Process Group Ranks":  argGroupRanks,
}

// argumentField returns the field for a key of an event's args, or 0 if the importer ignores that key.
func argumentField(key []byte) traceevent.Field { return argumentFields[string(key)] }

package traceevent

// Dialect says what one profiler's importer wants from a list of events.
type Dialect struct {
	// ArgumentField returns the Field, from FirstArgument up, for a key of an event's args, or 0 to ignore the key.
	ArgumentField func(key []byte) Field
	// VisitMember, if set, is called with each member of the file that follows traceEvents.
	VisitMember func(key string, value []byte)
	// WantsFlows is set if flow events are needed. Otherwise most of their fields are not parsed.
	WantsFlows bool

	// NewHandler returns a handler for one chunk of the file at a time. It is called several times.
	NewHandler func() ChunkHandler
	// InOrder has each record added exactly once, in the file's order. Otherwise several handlers are filled
	// concurrently, and some of their chunks are discarded and parsed again.
	InOrder bool
}

// ChunkHandler converts the records of one chunk of the file.
type ChunkHandler interface {
	// Reset forgets the previous chunk.
	Reset()
	// Add takes a record. It returns false if the record is wanted, but its times cannot be read.
	Add(*Record) bool
	// Commit is called, in the file's order, for each chunk whose parse has proved correct.
	Commit() error
}

// InOrderDialect returns a dialect that calls add with every record, in the file's order. add is as ChunkHandler.Add.
// Reading stops when stopErr, if it is not nil, returns an error.
func InOrderDialect(argumentField func(key []byte) Field, add func(*Record) bool, stopErr func() error) Dialect {
	newHandler := func() ChunkHandler { return funcHandler{add: add, stopErr: stopErr} }
	return Dialect{ArgumentField: argumentField, InOrder: true, NewHandler: newHandler}
}

// funcHandler is a ChunkHandler that passes each record straight on, and so keeps nothing.
type funcHandler struct {
	add     func(*Record) bool
	stopErr func() error
}

func (funcHandler) Reset()               {}
func (h funcHandler) Add(r *Record) bool { return h.add(r) }

func (h funcHandler) Commit() error {
	if h.stopErr == nil {
		return nil
	}
	return h.stopErr()
}

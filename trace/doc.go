// Package trace defines Kernelight's event model, and reads and writes the files that hold it.
//
// A trace is a directory with a manifest and checksummed Arrow files, called segments. It is written as a stream and
// read by time range, worker, kind and column, so it does not have to fit in memory. docs/trace-format.md describes
// the files.
//
// To read a trace, call [Open] and then [Reader.Scan] with a [Query]. To write one, call [Create], [Writer.Write] and
// [Writer.Close]. Those names, and the types that they take and return, are a stable API. The rest of the package,
// such as [Rolling] and [Temporary], serves Kernelight's own commands and may change.
package trace

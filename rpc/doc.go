// Package rpc is the client of Kernelight's agent, which runs beside the workers and streams their events over
// Arrow Flight. The two speak over the standard input and output of whatever command started the agent, so no
// port is opened.
//
// Connect starts an agent on each target (a host, container or pod) through the user's own ssh, srun, sudo, kubectl,
// docker or podman. Dial does the same through any one command. Either can then list workers or record them into
// a trace. Watch records without end, and reconnects to the targets that it loses.
//
// Connect, Dial and Watch, with the types that they take and return, are a stable API.
// docs/agent-protocol.md describes the calls for clients in other languages.
package rpc

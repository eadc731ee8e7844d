package timeline

import "github.com/kernelight/kernelight/internal/kernelclass"

// These have moved to kernelclass.
const (
	Attends  = kernelclass.RoleAttention
	Receives = kernelclass.RoleReceive
	Sends    = kernelclass.RoleSend
)

// These have moved to kernelclass.
var (
	Direction  = kernelclass.PointToPointRole
	Unnumbered = kernelclass.TrimCallNumbers
)

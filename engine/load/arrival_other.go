//go:build !linux

package load

import (
	"net"
	"time"
)

// withArrivalTimes returns the connection unchanged, since only Linux timestamps its data for us.
func withArrivalTimes(conn net.Conn) net.Conn { return conn }

// arrivalTime returns the time of reading, which is now.
func arrivalTime(net.Conn) time.Time { return time.Now() }

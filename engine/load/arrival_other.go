//go:build !linux

package load

import (
	"net"
	"time"
)

func withArrivalTimes(conn net.Conn) net.Conn { return conn }

func arrivalTime(net.Conn) time.Time { return time.Now() }

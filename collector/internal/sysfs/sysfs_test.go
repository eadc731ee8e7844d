package sysfs

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

type readings = map[counter.Measure]float64

func read(p *Port) (readings, bool) {
	got := readings{}
	take := func(measure counter.Measure, value float64) { got[measure] = value }
	p.ReadHealth(time.Now(), take)
	return got, p.ReadTraffic(time.Now(), take)
}

func TestAPortGivesItsCountersInOurUnits(t *testing.T) {
	host := rdma.Host(t.TempDir())
	testenv.Must(
		t,
		errors.Join(
			host.Lay(rdma.Rail{Name: "mlx5_0", Gigabits: 400, NUMANode: 3, Words: 1000}),
			host.GPU("0000:3b:00.0", 1),
			host.GPU("0000:9b:00.0", -1),
			host.Write(
				"bus/pci/devices/0000:05:00.0/vendor",
				"0x10de",
			),
			host.Write("bus/pci/devices/0000:05:00.0/class", "0x068000"), // an NVSwitch
			host.Write(
				rdma.Port("mlx5_0", "hw_counters/rp_cnp_handled"),
				5,
			),
			host.Write(rdma.Port("mlx5_0", "hw_counters/np_cnp_sent"), 2),
		),
	)
	ports := Root(host).Ports(nil)
	want := readings{
		counter.Sent:       4000,
		counter.Received:   4000,
		counter.Up:         1,
		counter.LinkRate:   4e11,
		counter.Congestion: 7,
		counter.LinkDowns:  0,
		counter.Waits:      0,
		counter.Drops:      0,
		counter.Retries:    0,
		counter.Errors:     0,
	}
	if got, whole := read(
		ports[0],
	); !whole || !maps.Equal(got, want) ||
		ports[0].Place != (counter.Place{NUMANode: trace.Some(3), Socket: trace.Some(1)}) {
		t.Errorf("%v at %+v", got, ports[0].Place)
	}
	gpus, _ := Root(host).GPUs()
	if len(gpus) != 2 ||
		gpus[0] != (counter.Place{PCI: "0000:3b:00.0", NUMANode: trace.Some(1), Socket: trace.Some(0)}) ||
		gpus[1].NUMANode.Known() {
		t.Errorf("%+v", gpus)
	}
	if added := Root(host).Ports(ports); len(added) != 0 {
		t.Errorf("found %s again", added[0].Rail)
	}
}

func TestWhatCannotBeReadIsLeftOut(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]any
		want  readings
	}{
		"a container": {map[string]any{"state": "4: ACTIVE"}, readings{counter.Up: 1}},
		"no PMA":      {map[string]any{"state": "1: DOWN", "counters/port_xmit_data": "N/A (no PMA)", "counters/port_rcv_data": ""}, readings{counter.Up: 0}},
		"saturated":   {map[string]any{"rate": "2.5 Gb/sec (1X SDR)", "counters/port_xmit_data": 4294967295, "counters/port_rcv_data": 1}, readings{counter.LinkRate: 2.5e9, counter.Received: 4}},
		"narrow":      {map[string]any{"counters/symbol_error": 65535, "counters/link_downed": 255, "counters/port_xmit_discards": 255}, readings{counter.Drops: 255}},
		"EFA":         {map[string]any{"hw_counters/tx_bytes": 10, "hw_counters/rx_bytes": "20\r"}, readings{counter.Sent: 10, counter.Received: 20}},
	} {
		host := rdma.Host(t.TempDir())
		for file, value := range c.files {
			testenv.Must(t, host.Write(rdma.Port("a", file), value))
		}
		if got, whole := read(Root(host).Ports(nil)[0]); !maps.Equal(got, c.want) || whole != (name == "EFA") {
			t.Errorf("%s: %v, whole %v", name, got, whole)
		}
	}
}

func TestAnAdapterWithTwoPortsBehindALink(t *testing.T) {
	host := rdma.Host(t.TempDir())
	const device = "devices/pci0000:00/0000:17:00.0"
	testenv.Must(
		t,
		errors.Join(
			host.Write(device+"/infiniband/mlx4_0/ports/1/state", "4: ACTIVE"),
			host.Write(device+"/infiniband/mlx4_0/ports/2/state", "1: DOWN"),
			host.Write(device+"/numa_node", 1),
			os.MkdirAll(filepath.Join(string(host), "class/infiniband"), 0o755),
			os.Symlink("../../"+device+"/infiniband/mlx4_0", filepath.Join(string(host), "class/infiniband/mlx4_0")),
			os.Symlink("../../../0000:17:00.0", filepath.Join(string(host), device, "infiniband/mlx4_0/device")),
		),
	)
	if ports := Root(
		host,
	).Ports(
		nil,
	); len(ports) != 2 || ports[1].Rail != "mlx4_0:2" ||
		ports[1].Place != (counter.Place{PCI: "0000:17:00.0", NUMANode: trace.Some(1)}) {
		t.Errorf("%+v", ports)
	}
}

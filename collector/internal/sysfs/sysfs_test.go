package sysfs

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

type readings = map[counter.Measure]float64

// readPort reads all of a port's counters once, and reports whether its traffic was readable in both directions.
func readPort(p *Port) (got readings, hasTraffic bool) {
	got = readings{}
	store := func(measure counter.Measure, value float64) { got[measure] = value }
	p.ReadHealth(time.Now(), store)
	return got, p.ReadTraffic(time.Now(), store)
}

func TestAPortGivesItsCountersInOurUnits(t *testing.T) {
	host := rdma.Host(t.TempDir())
	testenv.Must(t, errors.Join(
		host.WriteRails(rdma.Rail{Name: "mlx5_0", Gigabits: 400, NUMANode: 3, Words: 1000}),
		host.Write(rdma.PortFile("mlx5_0", "hw_counters/rp_cnp_handled"), 5),
		host.Write(rdma.PortFile("mlx5_0", "hw_counters/np_cnp_sent"), 2),
	))
	ports := Root(host).NewPorts(nil)
	got, hasTraffic := readPort(ports[0])
	want := readings{
		counter.Sent: 4000, counter.Received: 4000, counter.Up: 1, counter.LinkRate: 4e11, counter.Congestion: 7,
		counter.LinkDowns: 0, counter.Waits: 0, counter.Drops: 0, counter.Retries: 0, counter.Errors: 0,
	}
	if !hasTraffic {
		t.Error("the traffic was not readable")
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if want := (counter.Place{NUMANode: trace.Some(3), Socket: trace.Some(1)}); ports[0].Place != want {
		t.Errorf("got the position %+v, want %+v", ports[0].Place, want)
	}
	if added := Root(host).NewPorts(ports); len(added) != 0 {
		t.Errorf("found %s again", added[0].Rail)
	}
}

func TestGPUsAreToldFromOtherCards(t *testing.T) {
	host := rdma.Host(t.TempDir())
	const nvSwitch = "bus/pci/devices/0000:05:00.0"
	testenv.Must(t, errors.Join(
		host.WriteRails(),
		host.AddGPU("0000:3b:00.0", 1),
		host.AddGPU("0000:9b:00.0", -1),
		host.Write(nvSwitch+"/vendor", "0x10de"),
		host.Write(nvSwitch+"/class", "0x068000"),
	))
	want := []counter.Place{
		{PCI: "0000:3b:00.0", NUMANode: trace.Some(1), Socket: trace.Some(0)},
		{PCI: "0000:9b:00.0"},
	}
	if got, _ := Root(host).GPUs(); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWhatCannotBeReadIsLeftOut(t *testing.T) {
	type files = map[string]any
	for name, c := range map[string]struct {
		files       files
		want        readings
		wantTraffic bool
	}{
		"a container": {files: files{"state": "4: ACTIVE"}, want: readings{counter.Up: 1}},
		"no PMA": {
			files: files{"state": "1: DOWN", "counters/port_xmit_data": "N/A (no PMA)", "counters/port_rcv_data": ""},
			want:  readings{counter.Up: 0},
		},
		"saturated": {
			files: files{
				"rate": "2.5 Gb/sec (1X SDR)", "counters/port_xmit_data": 4294967295, "counters/port_rcv_data": 1,
			},
			want: readings{counter.LinkRate: 2.5e9, counter.Received: 4},
		},
		"narrow": {
			files: files{
				"counters/symbol_error": 65535, "counters/link_downed": 255, "counters/port_xmit_discards": 255,
			},
			want: readings{counter.Drops: 255},
		},
		"EFA": {
			files:       files{"hw_counters/tx_bytes": 10, "hw_counters/rx_bytes": "20\r"},
			want:        readings{counter.Sent: 10, counter.Received: 20},
			wantTraffic: true,
		},
	} {
		host := rdma.Host(t.TempDir())
		for file, value := range c.files {
			testenv.Must(t, host.Write(rdma.PortFile("a", file), value))
		}
		got, hasTraffic := readPort(Root(host).NewPorts(nil)[0])
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
		if hasTraffic != c.wantTraffic {
			t.Errorf("%s: readable traffic is %v, want %v", name, hasTraffic, c.wantTraffic)
		}
	}
}

func TestAnAdapterWithTwoPortsBehindASymbolicLink(t *testing.T) {
	host := rdma.Host(t.TempDir())
	const device = "devices/pci0000:00/0000:17:00.0"
	testenv.Must(t, errors.Join(
		host.Write(device+"/infiniband/mlx4_0/ports/1/state", "4: ACTIVE"),
		host.Write(device+"/infiniband/mlx4_0/ports/2/state", "1: DOWN"),
		host.Write(device+"/numa_node", 1),
		os.MkdirAll(filepath.Join(string(host), "class/infiniband"), 0o755),
		os.Symlink("../../"+device+"/infiniband/mlx4_0", filepath.Join(string(host), "class/infiniband/mlx4_0")),
		os.Symlink("../../../0000:17:00.0", filepath.Join(string(host), device, "infiniband/mlx4_0/device")),
	))
	ports := Root(host).NewPorts(nil)
	if len(ports) != 2 {
		t.Fatalf("got %d ports, want 2", len(ports))
	}
	want := counter.Source{Rail: "mlx4_0:2", Place: counter.Place{PCI: "0000:17:00.0", NUMANode: trace.Some(1)}}
	if ports[1].Source != want {
		t.Errorf("got %+v, want %+v", ports[1].Source, want)
	}
}

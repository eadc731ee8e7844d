package analyze_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func flameOf(t *testing.T, reader *trace.Reader) *analyze.Flame {
	t.Helper()
	flame, err := analyze.BuildFlame(t.Context(), reader, analyze.FlameOptions{FullNames: true})
	testenv.Must(t, err)
	return flame
}

// framesIn parses an SVG as strict XML, and returns each frame's time and its baseline's, by its path.
func framesIn(t *testing.T, flame *analyze.Flame, options analyze.SVGOptions) (frames map[string][2]int64, size int) {
	t.Helper()
	var text bytes.Buffer
	var file struct {
		Metadata []byte `xml:"metadata"`
	}
	var data struct {
		Names  []string
		Frames [][5]int64
	}
	testenv.Must(t, flame.WriteSVG(&text, options))
	testenv.Must(t, xml.Unmarshal(text.Bytes(), &file))
	testenv.Must(t, json.Unmarshal(file.Metadata, &data))
	frames, path := map[string][2]int64{}, []string{}
	for _, f := range data.Frames {
		path = append(path[:f[0]], data.Names[f[1]])
		frames[strings.Join(path, ";")] = [2]int64{f[3], f[4]}
	}
	return frames, text.Len()
}

func TestAnSVGOfManyFramesMergesTheSmallest(t *testing.T) {
	t.Parallel()
	const count = 1200 // whose escaped names would take 6 MB
	var events []trace.Event
	for i := range int64(count) {
		events = append(
			events,
			trace.Event{
				Kind:     trace.Memset,
				Name:     fmt.Sprint(i, "\x00\uffff]]>", strings.Repeat("<", 850)),
				Start:    i * 1e4,
				Duration: i + 1,
			},
		)
	}
	frames, size := framesIn(
		t,
		flameOf(t, testenv.Trace(t, []trace.Worker{{Untimed: true}}, events)),
		analyze.SVGOptions{Title: "<\x01"},
	)
	var leaves, merged int64
	for path, weights := range frames {
		if strings.Count(path, ";") == 3 {
			leaves += weights[0]
		}
		if strings.HasSuffix(path, " small frames)") {
			merged += weights[0]
		}
	}
	if want := int64(
		count * (count + 1) / 2,
	); size > 5e6 || leaves != want || frames["all"][0] != want || merged == 0 ||
		merged > want/2 {
		t.Errorf("%d bytes; of %d ns the leaves have %d, and the merged ones %d", size, want, leaves, merged)
	}
}

func TestADifferentialSVGComparesStepForStep(t *testing.T) {
	t.Parallel()
	c := healthy(1)
	c.Ranks, c.Steps, c.PrefillEvery, c.RandomNS, c.Labelled = 2, 12, 3, 0, true
	before, _ := planted(t, c)
	c.Ranks, c.Steps, c.PrefillEvery, c.ExpertsNS = 3, 20, 10, 2*c.ExpertsNS
	after, _ := planted(t, c)
	frames, _ := framesIn(t, flameOf(t, after), analyze.SVGOptions{Baseline: flameOf(t, before)})
	ratios := map[string]int{}
	for path, weights := range frames {
		if strings.HasPrefix(path, "all;all workers;") && strings.Count(path, ";") > 2 &&
			!strings.Contains(path, "waiting") {
			ratios[fmt.Sprintf("%.1f", float64(weights[0])/float64(weights[1]))]++
		}
	}
	if len(ratios) != 2 || ratios["2.0"] != 2 || ratios["1.0"] < 4 {
		t.Errorf("only the experts of each phase should have doubled: %v in %v", ratios, frames)
	}
}

func TestPprofLabelsRankStreamAndPhase(t *testing.T) {
	t.Parallel()
	kernel := func(worker int32, stream trace.Optional, start, duration int64) trace.Event {
		return trace.Event{
			Kind:     trace.Kernel,
			Name:     "k",
			Worker:   worker,
			Stream:   stream,
			Start:    synthetic.Base + start,
			Duration: duration,
		}
	}
	reader := testenv.Trace(t, []trace.Worker{{ID: 0, Rank: trace.Some(0)}, {ID: 1}}, []trace.Event{
		{Kind: trace.Step, Start: synthetic.Base, Duration: 100, Attributes: `{"phase":"decode"}`},
		kernel(
			0,
			trace.Some(0),
			1,
			3,
		),
		kernel(0, trace.Some(7), 2, 5),
		kernel(0, trace.Some(0), 9, 4),
		kernel(1, trace.Optional{}, 1, 2),
	})
	var packed bytes.Buffer
	testenv.Must(t, flameOf(t, reader).WritePprof(&packed))
	p, err := profile.Parse(&packed)
	testenv.Must(t, err)
	got := map[string]int64{}
	for _, s := range p.Sample {
		got[fmt.Sprint(s.Label, s.NumLabel)] += s.Value[0]
	}
	if want := map[string]int64{
		"map[phase:[decode] worker:[rank 0]] map[rank:[0] stream:[0]]": 7,
		"map[phase:[decode] worker:[rank 0]] map[rank:[0] stream:[7]]": 5,
		"map[worker:[worker 1]] map[]":                                 2,
	}; !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

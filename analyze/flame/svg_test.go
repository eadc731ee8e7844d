package flame_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// frameTimes is the time of a frame in an SVG, and its time in the baseline.
type frameTimes struct{ currentNS, baselineNS int64 }

// framesInSVG writes a graph as an SVG and parses that as strict XML.
// It returns the times of each frame by the frame's path, and the size of the file.
func framesInSVG(t *testing.T, graph *flame.Graph, options flame.SVGOptions) (frames map[string]frameTimes, size int) {
	t.Helper()
	var file bytes.Buffer
	testenv.Must(t, graph.WriteSVG(&file, options))
	var svg struct {
		Metadata []byte `xml:"metadata"`
	}
	testenv.Must(t, xml.Unmarshal(file.Bytes(), &svg))
	var data struct {
		Names  []string
		Frames [][5]int64
	}
	testenv.Must(t, json.Unmarshal(svg.Metadata, &data))

	frames = map[string]frameTimes{}
	var path []string
	for _, frame := range data.Frames {
		depth, name := frame[0], frame[1]
		path = append(path[:depth], data.Names[name])
		frames[strings.Join(path, ";")] = frameTimes{currentNS: frame[3], baselineNS: frame[4]}
	}
	return frames, file.Len()
}

func TestAnSVGOfManyFramesMergesTheSmallest(t *testing.T) {
	t.Parallel()
	const count = 1200 // Their escaped names would take 6 MB.
	const totalNS = count * (count + 1) / 2
	var events []trace.Event
	for i := range int64(count) {
		name := fmt.Sprint(i, "\x00\uffff]]>", strings.Repeat("<", 850))
		events = append(events, trace.Event{Kind: trace.Memset, Name: name, Start: i * 1e4, Duration: i + 1})
	}
	graph := build(t, testenv.Trace(t, []trace.Worker{{Untimed: true}}, events), flame.Options{FullNames: true})
	frames, size := framesInSVG(t, graph, flame.SVGOptions{Title: "<\x01"})

	var leavesNS, mergedNS int64
	for path, times := range frames {
		if strings.Count(path, ";") == 3 {
			leavesNS += times.currentNS
		}
		if strings.HasSuffix(path, " small frames)") {
			mergedNS += times.currentNS
		}
	}
	if size > 5e6 {
		t.Errorf("the file has %d bytes, want at most 5 MB", size)
	}
	analyzertest.Equal(t, "the time of the root", frames["all"].currentNS, totalNS)
	analyzertest.Equal(t, "the time of the leaves", leavesNS, totalNS)
	if mergedNS == 0 || mergedNS > totalNS/2 {
		t.Errorf("the merged frames have %d ns, want some, but at most half of %d", mergedNS, totalNS)
	}
}

func TestADifferentialSVGComparesStepForStep(t *testing.T) {
	t.Parallel()
	cluster := analyzertest.Healthy(1)
	cluster.RandomNS = 0
	cluster.HasMarkers = true
	graphWith := func(ranks, steps, prefillEvery int) *flame.Graph {
		cluster.Ranks = ranks
		cluster.Steps = steps
		cluster.PrefillEvery = prefillEvery
		reader, _ := analyzertest.Plant(t, cluster)
		return build(t, reader, flame.Options{FullNames: true})
	}
	baseline := graphWith(2, 12, 3)
	cluster.ExpertsNS *= 2
	frames, _ := framesInSVG(t, graphWith(3, 20, 10), flame.SVGOptions{Baseline: baseline})

	kernelsByRatio := map[string]int{}
	for path, times := range frames {
		isKernel := strings.HasPrefix(path, "all;all workers;") && strings.Count(path, ";") > 2
		if isKernel && !strings.Contains(path, "waiting") {
			kernelsByRatio[fmt.Sprintf("%.1f", float64(times.currentNS)/float64(times.baselineNS))]++
		}
	}
	analyzertest.Equal(t, "the count of distinct ratios", len(kernelsByRatio), 2)
	analyzertest.Equal(t, "the kernels that doubled, which are the experts of each phase", kernelsByRatio["2.0"], 2)
	if unchanged := kernelsByRatio["1.0"]; unchanged < 4 {
		t.Errorf("%d kernels are unchanged, want at least 4, in %v", unchanged, frames)
	}
}

package block

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// dockerRecordPrefix begins each line of the JSON file in which Docker keeps a container's log.
var dockerRecordPrefix = []byte(`{"log":"`)

// appendDockerLines appends each of Docker's JSON records as `docker logs --timestamps` would print it.
// It appends other lines unchanged.
func appendDockerLines(out, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if !bytes.HasPrefix(line, dockerRecordPrefix) || !bytes.HasSuffix(line, []byte("\n")) {
			out = append(out, line...)
			continue
		}
		fields := gjson.GetManyBytes(line, "time", "log")
		start := len(out)
		out = append(out, fields[0].Str...)
		out = append(out, ' ')
		out = append(out, fields[1].Str...)
		out = out[:start+len(bytes.TrimRight(out[start:], "\r\n"))]
		for i := start; i < len(out); i++ {
			if out[i] == '\n' { // A line end within a record would shift the line numbers.
				out[i] = '\r'
			}
		}
		out = append(out, '\n')
	}
	return out
}

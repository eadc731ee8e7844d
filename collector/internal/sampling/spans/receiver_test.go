package spans

import (
	"testing"
	"time"
)

func TestAShortWindowOutwaitsAnExporterThatIsStillRetrying(t *testing.T) {
	began := time.Unix(1000, 0)
	for window, want := range map[time.Duration]time.Duration{
		2 * time.Second:  17 * time.Second,
		10 * time.Second: 17 * time.Second,
		time.Minute:      67 * time.Second,
	} {
		if got := lastSpansDue(began, began.Add(window)).Sub(began); got != want {
			t.Errorf("the last spans of a window of %v are due after %v, want %v", window, got, want)
		}
	}
}

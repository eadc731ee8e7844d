package watch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/internal/finding"
)

var testStart = time.Date(2026, 3, 2, 6, 0, 0, 0, time.UTC)

func hangAlarm(severity finding.Severity, subject string) alarm {
	hang := finding.Finding{ID: live.StepsStoppedID, Severity: severity}
	return alarm{Alert: live.Alert{Finding: hang, Subject: subject}, reason: reasonHang}
}

func TestManyAlarmsSaveSeldomAndLoseNoCause(t *testing.T) {
	const causes, cooldown = 8, time.Minute
	queue := newAlarmQueue(cooldown)
	random := rand.New(rand.NewPCG(9, 1))
	lastRaised := map[string]time.Time{}
	var lastSave time.Time
	saves := 0
	for now := testStart; now.Before(testStart.Add(10 * time.Minute)); now = now.Add(checkInterval) {
		cause := finding.Finding{ID: fmt.Sprint("cause-", random.IntN(causes))}
		queue.raise(now, alarm{Alert: live.Alert{Finding: cause, At: now}, reason: reasonLog})
		due := queue.takeIfDue(now)
		if len(due) == 0 {
			continue
		}
		if gap := now.Sub(lastSave); gap < minSaveInterval {
			t.Fatalf("two saves are %v apart, want at least %v", gap, minSaveInterval)
		}
		lastSave = now
		saves++
		for _, a := range due {
			if gap := a.At.Sub(lastRaised[a.ID]); gap < cooldown {
				t.Fatalf("%s was saved again after %v, want at least %v", a.ID, gap, cooldown)
			}
			if delay := now.Sub(a.At); delay > minSaveInterval {
				t.Fatalf("%s waited %v, want at most %v", a.ID, delay, minSaveInterval)
			}
			lastRaised[a.ID] = a.At
		}
	}
	if len(lastRaised) != causes {
		t.Errorf("%d causes were saved, want all %d", len(lastRaised), causes)
	}
	if saves < 9 {
		t.Errorf("got %d saves, want at least one a minute", saves)
	}
	if got := queue.saveCounts().skipped[reasonLog]; got < 1000 {
		t.Errorf("%d alarms were counted as skipped, want at least 1000", got)
	}
}

func TestOnlyASuccessfulSaveOfTheSameAlarmStartsACooldown(t *testing.T) {
	queue := newAlarmQueue(time.Hour)
	for minute, step := range []struct {
		name      string
		alarm     alarm
		saveError error
		wantDue   bool
	}{
		{"the first alarm", hangAlarm(finding.Info, "a"), nil, true},
		{"a more severe one", hangAlarm(finding.Error, "a"), errTooLarge, true},
		{"the same after a failed save", hangAlarm(finding.Error, "a"), nil, true},
		{"the same for another engine", hangAlarm(finding.Error, "b"), nil, true},
		{"a repeat", hangAlarm(finding.Error, "a"), nil, false},
	} {
		now := testStart.Add(time.Duration(minute) * time.Minute)
		queue.raise(now, step.alarm)
		due := queue.takeAll(now)
		if got := len(due) > 0; got != step.wantDue {
			t.Fatalf("%s: due is %v, want %v", step.name, got, step.wantDue)
		}
		if step.wantDue {
			queue.recordOutcome(due, SavedTrace{}, step.saveError)
		}
	}
}

func slowStepAlarm(length time.Duration) alarm {
	slowStep := finding.Finding{ID: live.SlowStepID}
	return alarm{Alert: live.Alert{Finding: slowStep, Length: length}, reason: reasonSlowStep}
}

func TestAMildSlowStepDoesNotHideAWorseOne(t *testing.T) {
	const ms = time.Millisecond
	queue := newAlarmQueue(time.Hour)
	for minute, step := range []struct {
		name         string
		raised, want []time.Duration
	}{
		{"while one waits", []time.Duration{100 * ms, 300 * ms, 250 * ms}, []time.Duration{100 * ms, 300 * ms}},
		{"a little longer", []time.Duration{500 * ms}, nil},
		{"far longer", []time.Duration{9000 * ms}, []time.Duration{9000 * ms}},
		{"as long again", []time.Duration{9000 * ms}, nil},
	} {
		now := testStart.Add(time.Duration(minute) * time.Minute)
		for _, length := range step.raised {
			queue.raise(now, slowStepAlarm(length))
		}
		var got []time.Duration
		for _, a := range queue.takeAll(now) {
			got = append(got, a.Length)
		}
		if !slices.Equal(got, step.want) {
			t.Errorf("%s: it saves the steps of %v, want %v", step.name, got, step.want)
		}
	}
}

func TestAlarmsOfSeveralEnginesShareATrace(t *testing.T) {
	queue := newAlarmQueue(time.Hour)
	queue.raise(testStart, hangAlarm(finding.Info, "a"), hangAlarm(finding.Error, "b"))
	queue.raise(testStart, hangAlarm(finding.Error, "c"), hangAlarm(finding.Error, "b"))
	var got []string
	for _, a := range queue.takeAll(testStart) {
		got = append(got, a.Subject)
	}
	if want := []string{"a", "b", "c"}; !slices.Equal(got, want) {
		t.Errorf("got alarms for %v, want %v", got, want)
	}
}

func TestASlowStepStartsNoRecordingThatWouldReplaceIt(t *testing.T) {
	queue := newAlarmQueue(time.Hour)
	queue.raise(testStart, alarm{reason: reasonSlowStep})
	if queue.needKernels() {
		t.Error("a slow step needs a new recording, want none")
	}
	queue.requestSave()
	if !queue.needKernels() {
		t.Error("a request to save needs no recording, want one")
	}
}

package compare

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// compareProfiles returns a report with all its figures and verdicts, but without settings or findings.
func compareProfiles(before, after *profile, minChange float64) *Report {
	report := &Report{
		Steps:          []StepComparison{},
		Totals:         compareTotals(before, after),
		Inferred:       before.inferred || after.inferred,
		LeftOut:        before.slowSteps + after.slowSteps,
		BeforeWaitedNS: before.waitedNS,
		AfterWaitedNS:  after.waitedNS,
		minChange:      minChange,
	}
	if growth := after.ambiguousGaps.growthSince(before.ambiguousGaps); growth >= minChange {
		report.ambiguousGapGrowth = growth
	}
	before, after = dropOneSidedLabels(before, after)
	report.OnlyBefore = before.titlesMissingFrom(after)
	report.OnlyAfter = after.titlesMissingFrom(before)

	afterByPhase := after.mergeClasses(stepClass.withoutSize)
	for _, class := range afterByPhase.sortedClasses() {
		if before.hasRoleAndPhase(class) {
			comparison := compareSteps(class, before.onlyRoleAndPhase(class), after.onlyRoleAndPhase(class), minChange)
			report.Steps = append(report.Steps, comparison)
			continue
		}
		sums := afterByPhase.classes[class]
		meanNS := int64(stats.Mean(stats.Map(sums.samples, stepDuration.valueOf)))
		report.onlyAfterNS += meanNS * int64(sums.stepsPerWorker)
	}
	slices.SortStableFunc(report.Steps, func(a, b StepComparison) int {
		return cmp.Compare(b.afterTimeNS(), a.afterTimeNS())
	})
	report.setVerdicts()
	return report
}

// dropOneSidedLabels returns both profiles without roles if only one has them, and likewise without phases.
// Steps cannot be matched by something that only one trace knows.
func dropOneSidedLabels(before, after *profile) (a, b *profile) {
	hasRole := func(class stepClass) bool { return class.role != "" }
	hasPhase := func(class stepClass) bool { return class.phase != steps.UnknownPhase }
	bothHaveRoles := before.hasClass(hasRole) && after.hasClass(hasRole)
	bothHavePhases := before.hasClass(hasPhase) && after.hasClass(hasPhase)
	dropLabels := func(class stepClass) stepClass {
		if !bothHaveRoles {
			class.role = ""
		}
		if !bothHavePhases {
			class.phase = steps.UnknownPhase
		}
		return class
	}
	return before.mergeClasses(dropLabels), after.mergeClasses(dropLabels)
}

// titlesMissingFrom names the roles and phases that this profile has and the other lacks.
func (p *profile) titlesMissingFrom(other *profile) []string {
	titles := []string{}
	for _, class := range p.mergeClasses(stepClass.withoutSize).sortedClasses() {
		if !other.hasRoleAndPhase(class) {
			titles = append(titles, stepsTitle(class.role, class.phase))
		}
	}
	return titles
}

// matchBatchSizes pairs the classes that both profiles have. It weights each by the smaller of its two shares of
// the steps. overlap is the sum of those shares, and so is 1 if both profiles have the same mix of sizes.
func matchBatchSizes(before, after *profile) (a, b weightedSteps, overlap float64) {
	stepsBefore, stepsAfter := before.stepCount(), after.stepCount()
	var shares []float64
	for _, class := range before.sortedClasses() {
		sumsBefore, sumsAfter := before.classes[class], after.classes[class]
		if sumsAfter == nil {
			continue
		}
		a.classes = append(a.classes, sumsBefore)
		b.classes = append(b.classes, sumsAfter)
		shares = append(shares, min(sumsBefore.steps.total()/stepsBefore, sumsAfter.steps.total()/stepsAfter))
	}
	overlap = stats.Sum(shares)
	a.weights = stats.Map(shares, func(share float64) float64 { return share / overlap })
	b.weights = a.weights
	return a, b, overlap
}

// sharedSizeMeasure returns a measure of batch size that both profiles have, or nil if there is none.
func sharedSizeMeasure(before, after *profile) *string {
	for _, class := range before.sortedClasses() {
		hasSameMeasure := func(other stepClass) bool { return other.sizeMeasure == class.sizeMeasure }
		if class.sizeMeasure != "" && after.hasClass(hasSameMeasure) {
			return &class.sizeMeasure
		}
	}
	return nil
}

const (
	// Steps are matched by size only if minSizeOverlap of them have a size that both traces have.
	minSizeOverlap = 0.2
	// Mean sizes within sameSizeRatio of each other still count as one size, since they can fall in two buckets.
	sameSizeRatio = 1.05
)

// compareSteps compares the steps of one role and phase. The profiles must have only those steps.
func compareSteps(class stepClass, before, after *profile, minChange float64) StepComparison {
	s := StepComparison{
		Role:      format.NonEmpty(class.role),
		Phase:     class.phase,
		MatchedBy: sharedSizeMeasure(before, after),
	}
	a, b, overlap := matchBatchSizes(before, after)
	if overlap < minSizeOverlap {
		sizeBefore, sizeAfter := before.meanBatchSize(), after.meanBatchSize()
		if s.MatchedBy != nil && max(sizeBefore, sizeAfter) > sameSizeRatio*min(sizeBefore, sizeAfter) {
			s.NotComparable = new(fmt.Sprintf(
				"a step has %.4g %s before and %.4g after, and hardly any are of a size that both have",
				sizeBefore, *s.MatchedBy, sizeAfter))
		}
		a, b, _ = matchBatchSizes(before.mergeClasses(stepClass.withoutSize), after.mergeClasses(stepClass.withoutSize))
	}
	s.BeforeCount, s.AfterCount = a.stepsPerWorker(), b.stepsPerWorker()
	s.NoiseAssumed = min(s.BeforeCount, s.AfterCount) < minBlocks
	s.identical = haveIdenticalSteps(a, b)
	s.Idle = compareMeans(a.idleTime(), b.idleTime(), minChange)
	s.Typical = compareMeans(a.mean(typicalStepDuration), b.mean(typicalStepDuration), minChange)
	s.Mean = compareMeans(a.mean(stepDuration), b.mean(stepDuration), minChange)
	s.Tail, s.tailSuspected = compareTails(a, b, stepDuration, s.Typical, minChange)
	s.slowSteps = describeSlowSteps(a, b)
	if !s.NoiseAssumed {
		s.comparePeriods(a, b, before.hasRequests && after.hasRequests, minChange)
	}
	s.Families = compareFamilies(a, b, minChange)
	s.Kernels = compareKernels(a, b, minChange)
	if s.NotComparable == nil && seemDifferentModels(s.Kernels) {
		s.NotComparable = new("they have few kernels in common, even by position, " +
			"so they seem to be of different models")
	}
	return s
}

// comparePeriods compares the time between steps, and the step period. It sets nothing where most steps may have
// waited for a request: on prefill workers, and for prefill or widely spaced steps in traces that record no requests.
func (s *StepComparison) comparePeriods(a, b weightedSteps, haveRequests bool, minChange float64) {
	compareMetric := func(metric stepMetric) Change { return compareMeans(a.mean(metric), b.mean(metric), minChange) }
	gap := compareMetric(ordinaryGap)
	areFarApart := min(gap.BeforeNS, gap.AfterNS) >= max(longGapNS, s.Typical.BeforeNS)
	mayBeginRequests := s.Phase == "prefill" || s.Phase == steps.UnknownPhase && areFarApart
	if format.Or(s.Role, "") == "prefill" || mayBeginRequests && !haveRequests {
		return
	}
	s.Between = new(compareMetric(gapWithPause))
	s.Period = new(compareMetric(stepPeriod))
	s.PeriodTail, s.periodTailSuspected = compareTails(a, b, stepPeriod, s.Typical, minChange)
	s.pauses = describePauses(a, b)

	gapShrinkage := stats.Share(-gap.ChangeNS, s.Typical.BeforeNS+gap.BeforeNS)
	if gap.Changed && gapShrinkage >= minChange/2 {
		s.typicalPeriod = new(compareMetric(typicalStepPeriod))
	}
}

package control

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ParsePeriod reads the ends of a period as a person gives them. Either may be empty. A time is in
// now's zone unless it has its own. A clock time alone is the last before now, or the first after since.
func ParsePeriod(since, until string, now time.Time) (from, to time.Time, err error) {
	if from, _, err = parseTime(since, now); err != nil {
		return from, to, fmt.Errorf("--since: %w", err)
	}
	to, clockAlone, err := parseTime(until, now)
	if err != nil {
		return from, to, fmt.Errorf("--until: %w", err)
	}
	if clockAlone && !from.IsZero() {
		if to = onDay(from.In(now.Location()), to); !to.After(from) {
			to = to.AddDate(0, 0, 1)
		}
	}
	return from, to, nil
}

func parseTime(text string, now time.Time) (t time.Time, clockAlone bool, err error) {
	if text = strings.TrimSpace(text); text == "" {
		return t, false, nil
	}
	lower := strings.ToLower(text)
	if age, ok := parseAge(strings.TrimSuffix(lower, " ago")); ok {
		return now.Add(-age), false, nil
	}
	day, clock, _ := strings.Cut(lower, " ")
	if back, named := map[string]int{"today": 0, "yesterday": -1}[day]; named {
		if at, ok := parseAny(clock, now, "", "15:04", time.TimeOnly); ok {
			return onDay(now.AddDate(0, 0, back), at), false, nil
		}
	}
	if at, ok := parseAny(text, now, "15:04", time.TimeOnly); ok {
		if t = onDay(now, at); t.After(now) {
			t = onDay(now.AddDate(0, 0, -1), at)
		}
		return t, true, nil
	}
	if t, ok := parseAny(strings.Replace(text, " ", "T", 1), now, time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly); ok && t.Year() > 1 {
		return t, false, nil
	}
	return t, false, fmt.Errorf(`%.40q is not a time; write it as 90m, 2d, 03:00, "yesterday 03:00" or 2026-12-30T03:00`, text)
}

func parseAge(text string) (time.Duration, bool) {
	if digits, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseUint(digits, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0
}

func parseAny(text string, now time.Time, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func onDay(day, clock time.Time) time.Time {
	return time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, day.Location())
}

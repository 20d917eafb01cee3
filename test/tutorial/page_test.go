//go:build lab

package tutorial

import (
	"regexp"
	"strings"
	"testing"
)

// A step is one command of the page, with the output that the page shows for it.
type step struct {
	command, shown string
	numbersVary    bool
}

var consoleBlock = regexp.MustCompile("(?s)(<!-- numbers vary -->\n)?```console\n(.*?)```")

func parse(page string) (steps []step) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, text := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(text, "\n")
			steps = append(steps, step{command, shown, block[1] != ""})
		}
	}
	return steps
}

var (
	podName = regexp.MustCompile(`\bmeet-[a-z0-9]{5,10}-[a-z0-9]{5}\b`)
	moment  = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d`)
	amount  = regexp.MustCompile(`\b\d+(?:[hms]\d*)*`)
	spaces  = regexp.MustCompile(`[ \t]+`)
)

// general replaces what differs between runs. Pods are lettered in the order of their
// appearance, so it still shows which lines name the same pod.
func (s step) general(text string) string {
	letters := map[string]string{}
	text = podName.ReplaceAllStringFunc(text, func(name string) string {
		if letters[name] == "" {
			letters[name] = "POD-" + string(rune('A'+len(letters)))
		}
		return letters[name]
	})
	text = moment.ReplaceAllString(text, "TIME")
	if s.numbersVary {
		text = amount.ReplaceAllString(text, "N")
	}
	return spaces.ReplaceAllString(strings.TrimSpace(text), " ") + "\n"
}

// matches takes a line "…" of the page for any number of lines.
func (s step) matches(output string) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(s.general(s.shown)), "…\n", `(?:.*\n)*`)
	return regexp.MustCompile(`^` + pattern + `$`).MatchString(s.general(output))
}

func TestOutputIsComparedWithThePage(t *testing.T) {
	const a, b, c = "meet-7c9d8b6f5d-4kq2x", "meet-7c9d8b6f5d-m8zvw", "meet-5f6b7d9c4-b2nlp"
	for _, test := range []struct {
		step
		output string
		want   bool
	}{
		{step{shown: "room 7 is on " + a}, "room 7 is on " + c + "\n", true},
		{step{shown: "room 7 is on " + a}, "room 8 is on " + a, false},
		{step{shown: "room 7 is on " + a}, "room 7 is on " + a + "\nroom 7 is on " + b, false},
		{step{shown: a + " to " + b}, c + " to " + c, false},
		{step{shown: "…\ndone"}, "waiting\nwaiting\ndone\n", true},
		{step{shown: "…\ndone"}, "not done\n", false},
		{step{}, "error\n", false},
		{step{shown: "held  83  59m52s", numbersVary: true}, "held 7 1h0m0s", true},
		{step{shown: "held  83  59m52s", numbersVary: true}, "over 83 59m52s", false},
	} {
		if got := test.matches(test.output); got != test.want {
			t.Errorf("the page shows %q and the output is %q: match = %t", test.shown, test.output, got)
		}
	}
}

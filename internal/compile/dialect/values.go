package dialect

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
)

// OneOf returns a parser for a fixed set of words.
func OneOf[T any](words map[string]T) func(string) (T, *Problem) {
	return func(text string) (T, *Problem) {
		value, ok := words[text]
		if !ok {
			return value, UnknownWord(text, slices.Sorted(maps.Keys(words)))
		}
		return value, nil
	}
}

// UnknownWord returns the problem of a word that is not among the valid ones.
func UnknownWord(text string, valid []string) *Problem {
	fix := "write one of those"
	stem, _, _ := strings.Cut(text, ":") // a word may have an example of its argument
	stems := make([]string, len(valid))
	for i, word := range valid {
		stems[i], _, _ = strings.Cut(word, ":")
	}
	if nearest := Typo(stem, stems); nearest != "" {
		fix = fmt.Sprintf("the nearest is %q", valid[slices.Index(stems, nearest)])
	} else if len(valid) == 1 {
		fix = fmt.Sprintf("write %q", valid[0])
	}
	return Bad(fmt.Sprintf("%.60q is not one of %s", text, strings.Join(valid, ", ")), fix)
}

// ParseSwitch reads true or false.
var ParseSwitch = OneOf(map[string]bool{"true": true, "false": false})

// ParseDuration reads a positive duration, as 90s or 3h or in bare seconds.
func ParseDuration(text string, limit time.Duration) (time.Duration, *Problem) {
	d, err := time.ParseDuration(text)
	if seconds, intErr := strconv.ParseUint(text, 10, 32); intErr == nil {
		d, err = time.Duration(seconds)*time.Second, nil
	}
	if err != nil || d <= 0 || d > limit {
		return 0, Bad(
			fmt.Sprintf("%.60q is not a duration above zero and up to %s", text, limit),
			"write one such as 30s or 3h, or a number of seconds",
		)
	}
	return d, nil
}

const maxTimeout = 365 * 24 * time.Hour

// ParseTimeout reads a duration of up to a year.
func ParseTimeout(text string) (time.Duration, *Problem) { return ParseDuration(text, maxTimeout) }

// SplitList splits at commas, and drops white space and empty elements.
func SplitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// ParseRegex reads RE2 syntax.
func ParseRegex(text string) (*regexp.Regexp, *Problem) {
	re, err := regexp.Compile(text)
	if err != nil {
		return nil, Bad(fmt.Sprintf("%.200s", err), "write it in RE2 syntax, which has no lookaround or backreferences")
	}
	return re, nil
}

// Checked turns a check into a parser.
func Checked(check func(string) *Problem) func(string) (string, *Problem) {
	return func(text string) (string, *Problem) { return text, check(text) }
}

// WholeNumber returns a parser for a range of numbers.
func WholeNumber(least, most int64) func(string) (int64, *Problem) {
	return func(text string) (int64, *Problem) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return 0, Bad(fmt.Sprintf("%.60q is not a whole number from %d to %d", text, least, most), "write one, without a unit")
		}
		return n, nil
	}
}

// IsPort reports whether n is a port number.
func IsPort(n int32) bool { return n >= 1 && n <= math.MaxUint16 }

// ProtocolOf takes a missing protocol for TCP.
func ProtocolOf(p corev1.Protocol) affinity.Protocol {
	switch p {
	case corev1.ProtocolUDP:
		return affinity.UDP
	case corev1.ProtocolSCTP:
		return affinity.SCTP
	default:
		return affinity.TCP
	}
}

// OrZero returns the value of an optional field.
func OrZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

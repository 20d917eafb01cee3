package finding

import (
	"math"
	"strings"
)

// maxCompared bounds the work that a very long misspelling can cause.
const maxCompared = 128

// Nearest returns the valid word that is the fewest edits from word, ignoring
// case, and that number of edits.
func Nearest(word string, valid []string) (nearest string, edits int) {
	return Within(word, valid, math.MaxInt-1)
}

// Within is [Nearest] for words that are at most so many edits away, which is far
// less work. If there is none it returns "", and one edit more.
func Within(word string, valid []string, most int) (nearest string, edits int) {
	word, edits = strings.ToLower(word[:min(len(word), maxCompared)]), most+1
	for _, v := range valid {
		if max(len(word)-len(v), len(v)-len(word)) >= edits {
			continue
		}
		if d := distance(word, strings.ToLower(v), edits); d < edits {
			nearest, edits = v, d
		}
	}
	return nearest, edits
}

// distance stops early, with the limit, once the result cannot be below that.
func distance(a, b string, limit int) int {
	row := make([]int, 0, maxCompared)
	for j := range len(b) + 1 {
		row = append(row, j)
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		least := row[0]
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
			least = min(least, row[j+1])
		}
		if least >= limit {
			return limit
		}
	}
	return row[len(b)]
}

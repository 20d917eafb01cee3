package finding

import "strings"

// maxCompared bounds the work that a very long misspelling can cause.
const maxCompared = 128

// Nearest returns the valid word that is the fewest edits from word, ignoring
// case, and that number of edits.
func Nearest(word string, valid []string) (nearest string, edits int) {
	word = strings.ToLower(word[:min(len(word), maxCompared)])
	for i, v := range valid {
		if d := distance(word, strings.ToLower(v)); i == 0 || d < edits {
			nearest, edits = v, d
		}
	}
	return nearest, edits
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

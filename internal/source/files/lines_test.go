package files

import (
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/finding"
)

const annotated = `---
apiVersion: v1
kind: Service
metadata:
  name: a
  annotations:
    <<: {merged: x, twice: x}
    limpet.dev/affinity: cookie
    twice: x
    "odd\n\"]key": x
spec: {ports: [{port: 1}]}
`

func TestAnAnnotationHasItsOwnLine(t *testing.T) {
	changes, _ := Decode("app.yaml", []byte(service("first", 1)+annotated))
	const before = 8
	for key, line := range map[string]int{"merged": 7, "limpet.dev/affinity": 8, "twice": 9, "odd\n\"]key": 10, "limpet.dev": 2, "absent": 2} {
		if got := changes[1].Origin.LineOf(finding.AnnotationField(key)); got != before+line {
			t.Errorf("%q is at line %d, want %d", key, got, before+line)
		}
	}
}

func TestAnObjectIsSentAgainWhenItsAnnotationsShift(t *testing.T) {
	w := watch(t, map[string]string{"a.yaml": annotated + service("b", 1)}, ".")
	write(t, "a.yaml", "# a comment\n"+annotated+service("b", 1))
	w.after(time.Minute, "a:1")
}

package pools

import (
	"strings"
	"testing"
)

func TestWhichNamesReturn(t *testing.T) {
	for name, want := range map[string]bool{
		"web-0": true, "web-24567": true, "db-2024-01-15-7": true, "redis-master": true, "shard-west-alpha": true, "10.0.0.1": true,
		"web-7d9f8c6b5-x2x7q": false, "web-7d9f8c6b5-24567": false, "web-5d8f7c9b4-abcde": false, "agent-k8w2z": false,
		strings.Repeat("a", 58) + "x2x7q": false,
	} {
		if got := returns("default/" + name); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

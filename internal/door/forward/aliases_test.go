package forward

import (
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

func (c *fakeCluster) aliasOf(pod string) string {
	c.t.Helper()
	row := regexp.MustCompile(`(?m)^` + pod + ` +(127\S+)`)
	process.Eventually(c.t, "an alias for "+pod, func() bool { return row.MatchString(c.printed()) })
	return row.FindStringSubmatch(c.printed())[1]
}

func TestAliasesPassOnOnlyFromPodsThatNeverReturn(t *testing.T) {
	c := start(t, Options{EachPod: true}, readyPods("db-0", "web-abcde")...)
	db, web := c.aliasOf("db-0"), c.aliasOf("web-abcde")
	c.set(readyPods("web-fghij", "web-klmno")...)
	expect(t, "the successor's address", c.aliasOf("web-fghij"), web)
	if c.aliasOf("web-klmno") == db {
		t.Error("a stranger has db-0's address")
	}
	expect(t, "the pod at the old address", c.send(web).answer(), "web-fghij")
	waiting := c.send(db)
	c.waitFor("db-0 is gone; new connections wait")
	c.set(readyPods("db-0")...)
	expect(t, "the pod that returned", waiting.answer(), "db-0")
}

func TestStrideKeepsPortsApart(t *testing.T) {
	for want, locals := range map[int][]uint16{1: {27017, 9216, 0, 0}, 2: {1000, 1001}, 3: {9092, 9094}} {
		var ports []Port
		for _, local := range locals {
			ports = append(ports, Port{Local: local})
		}
		expect(t, "the stride", stride(ports), want)
	}
}

func FuzzHostsFileIsRestored(f *testing.F) {
	f.Add("127.0.0.1 localhost\n", "lab/default/service/db")
	f.Add("::1 localhost\r\n# no end", "a\nb")
	f.Add("", "")
	f.Fuzz(func(t *testing.T, text, id string) {
		text = withLines(withLines(text, id, nil), id+"2", nil)
		edited := withLines(withLines(text, id, []string{"127.1.1.1 old"}), id+"2", []string{"127.2.2.2 other"})
		edited = withLines(edited, id, []string{"127.1.1.1 a", "127.1.1.2 b"})
		expect(t, "lines added", strings.Count(edited, "\n")-strings.Count(text, "\n"), 3)
		expect(t, "the file afterwards", withLines(withLines(edited, id, nil), id+"2", nil), text)
	})
}

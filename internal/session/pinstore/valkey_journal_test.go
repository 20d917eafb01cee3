//go:build lab && unix

package pinstore

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

func TestValkeyKeepsTheJournalsContractUnderTheAdvisedACL(t *testing.T) {
	server := valkey.Start(t)
	server.CLI(strings.Fields("acl setuser app on >secret ~limpet:* &limpet:* +@all -@dangerous")...)
	journalContract(t, start(t, "valkey://app:secret@"+server.Addr).Journal())
	if ttl := server.CLI("ttl", "limpet:1:journal"); !strings.HasPrefix(ttl, "60") {
		t.Errorf("the journal lives for %s s, want a week", ttl)
	}
}

func TestTheJournalSurvivesWhatValkeySuffers(t *testing.T) {
	server, a, b, _, _ := pair(t, "timeout=5s")
	// A replica that starts has only what the server has.
	expect := func(what string, moves int) {
		t.Helper()
		late := start(t, "valkey://"+server.Addr+"?timeout=5s")
		defer late.stop()
		process.Eventually(t, fmt.Sprint(moves, " moves everywhere, ", what), func() bool {
			first, second, third := movesAt(t, a), movesAt(t, b), movesAt(t, late)
			return first.Total == moves && second.Total == moves && third.Total == moves && third.Omitted == 0
		})
	}
	recordMoves(a, 10_000)
	recordMoves(b, 1)
	expect("at first", 10_001)
	records := server.CLI("zcard", "limpet:1:journal")

	server.CLI("flushall")
	expect("after a flush", 10_001)
	if again := server.CLI("zcard", "limpet:1:journal"); again != records {
		t.Errorf("two replicas wrote back %s records of %s", again, records)
	}

	server.Kill()
	recordMoves(b, 9)
	if page := movesAt(t, b); page.Total != 10_010 {
		t.Errorf("during the outage a replica has %d moves", page.Total)
	}
	server.Revive()
	expect("after an outage", 10_010)

	server.CLI("set", "limpet:1:journal", "of another type")
	recordMoves(a, 1)
	if movesAt(t, a); !a.Up() {
		t.Error("a journal that fails has taken the store from the pins")
	}
	server.CLI("del", "limpet:1:journal")
	expect("after its key was repaired", 10_011)
}

package budget

import (
	"math"
	"runtime/debug"
	"testing"
)

func TestTheSharesAddUp(t *testing.T) {
	for memory := int64(32 << 20); memory < 1<<40; memory += memory / 3 {
		for descriptors := 1024; descriptors < 1<<30; descriptors += descriptors / 3 {
			b := Divide(memory, descriptors)
			api := b.AdminConnections + b.ControlConnections
			files := 2*b.HTTPConnections + 2*b.StreamConnections + b.Flows + b.DNSConnections + b.DNSForwarded + api
			if files > descriptors-descriptors/16 {
				t.Fatalf("%d descriptors are given out, leaving less than a sixteenth: %+v", files, b)
			}
			bytes := b.Pins + b.HTTPMemory + int64(b.HTTPBuffers) + int64(b.StreamConnections+b.Flows)*streamEach +
				int64(b.DNSConnections+b.DNSForwarded+b.DNSWaiting)*dnsEach + int64(api)*apiEach + int64(b.RateClients)*RateClient
			if bytes > memory*86/100 || int64(b.HTTPConnections)*HTTPConnection > b.HTTPMemory {
				t.Fatalf("%d bytes are given out, leaving less than 14%%: %+v", bytes, b)
			}
		}
	}
}

func TestWithoutLimitsOnlyTheCeilingsHold(t *testing.T) {
	got := Divide(Unlimited, math.MaxInt32)
	want := Budget{
		Memory: Unlimited, Descriptors: math.MaxInt32, HTTPMemory: got.HTTPMemory, HTTPBuffers: 256 << 20, HTTPConnections: 1 << 20,
		StreamConnections: 32768, Flows: 16384, DNSConnections: 1024, DNSForwarded: 512, DNSWaiting: 2048,
		AdminConnections: 1088, ControlConnections: 64, RateClients: 1 << 20,
	}
	if got != want || got.HTTPMemory < 1<<60 {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestTheProcessFollowsGosMemoryLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(100 << 20))
	if got := Process().Pins; got != 33<<20 {
		t.Errorf("pins have %d bytes of 100 MiB", got)
	}
}

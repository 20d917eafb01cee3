//go:build lab && unix

package pinstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/valkey"
)

func TestAGroupSharesOneCallAndItsFailure(t *testing.T) {
	var q groups
	g, _ := q.join("default/web", affinity.Write{})
	for want := 1; want < maxTogether; want++ {
		if same, place := q.join("default/web", affinity.Write{}); same != g || place != want {
			t.Fatalf("write %d has place %d, in the same group: %t", want, place, same == g)
		}
	}
	for _, pool := range []string{"default/other", "default/web"} {
		if _, place := q.join(pool, affinity.Write{}); place != 0 {
			t.Errorf("%s joined a group that is another pool's, or full", pool)
		}
	}
	open := q.open["default/web"]
	open.err = errAway
	close(open.done)
	if _, err := q.put("default/web", affinity.Write{}, nil); !errors.Is(err, errAway) {
		t.Errorf("a member of a group that failed got %v", err)
	}
}

func TestReplicasThatRaceForManyNewKeysAgreeOnEach(t *testing.T) {
	const keys = 3 * maxTogether
	spec := "valkey://" + valkey.Start(t).Addr + "?timeout=30s"
	var stands [2][keys]affinity.Pin
	var puts sync.WaitGroup
	begin := make(chan struct{})
	for r := range stands {
		replica := start(t, spec)
		for i := range keys {
			puts.Go(func() {
				<-begin
				pin := affinity.Pin{Key: key(i), Pod: fmt.Sprintf("default/web-%d-%d", i, r), Placed: epoch, Expires: time.Now().Add(time.Hour)}
				got, err := replica.Put(context.Background(), fmt.Sprint("default/pool-", i%2), []affinity.Write{{Pin: pin}})
				if err != nil {
					t.Error(err)
					return
				}
				stands[r][i] = got[0]
			})
		}
	}
	close(begin)
	puts.Wait()
	for i := range keys {
		if a, b := stands[0][i], stands[1][i]; a.Key != key(i) || b.Key != key(i) || a.Pod != b.Pod {
			t.Errorf("key %d: one replica was told %+v, the other %+v", i, a, b)
		}
	}
}

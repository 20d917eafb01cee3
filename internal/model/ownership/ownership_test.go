package ownership

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

var (
	shopOfA = Claim{Namespace: "a", Kind: Host, Name: "shop.test"}
	shopOfB = Claim{Namespace: "b", Kind: Host, Name: "shop.test", Terms: "via infra listener"}
	portOfA = Claim{Namespace: "a", Kind: Port, Name: "1000/tcp"}
)

func expect(t *testing.T, what string, got Record, want ...Claim) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, []Claim(got), want)
	}
}

// A replica is a keeper whose reads and writes the test makes, at times of its choice.
type replica struct {
	*Keeper
	t    *testing.T
	file File
}

func replicas(t *testing.T) (one, two replica) {
	file := File(filepath.Join(t.TempDir(), "state", "owners"))
	start := func() replica {
		r := replica{NewKeeper(file, slog.New(slog.DiscardHandler)), t, file}
		r.read()
		return r
	}
	return start(), start()
}

func (r replica) read() Record {
	stored, err := r.file.Load(r.t.Context())
	process.Check(r.t, err)
	r.seen(stored, nil)
	return Parse(stored.Text)
}

func (r replica) write(after time.Duration) Record {
	if !r.save(r.t.Context(), time.Now().Add(after)) {
		r.t.Fatal("the write failed")
	}
	return r.read()
}

func TestReplicasThatDisagreeFollowTheFirstWrite(t *testing.T) {
	one, two := replicas(t)
	one.Settled(Outcome{Granted: Record{shopOfA}, Refused: Record{shopOfB}})
	two.Settled(Outcome{Granted: Record{shopOfB}, Refused: Record{shopOfA}})
	expect(t, "the first write", one.write(0), shopOfA)
	expect(t, "a write over a record that was not read", two.write(0), shopOfA)
	if one.Overruled() || !two.Overruled() {
		t.Errorf("overruled: %v and %v, want only the second", one.Overruled(), two.Overruled())
	}
	expect(t, "held", heldBy(two.Keeper), shopOfA, shopOfB)
	two.Settled(Outcome{Granted: Record{shopOfA}, Refused: Record{shopOfB}})
	expect(t, "in the end", two.write(0), shopOfA)
}

func TestAReplicaThatLagsFreesNothing(t *testing.T) {
	one, two := replicas(t)
	one.Settled(Outcome{Granted: Record{shopOfB}})
	one.write(0)
	two.read()
	two.Settled(Outcome{Granted: Record{shopOfA}})
	expect(t, "before it has seen the holder", two.write(-time.Hour), shopOfB, shopOfA)
	expect(t, "if the holder never comes", two.write(lagAllowance), shopOfA)
}

func TestWhatIsGivenUpGoesAtOnce(t *testing.T) {
	one, _ := replicas(t)
	one.Settled(Outcome{Granted: Record{shopOfB, portOfA}})
	one.write(0)
	one.Settled(Outcome{Granted: Record{shopOfA, portOfA}})
	expect(t, "held", heldBy(one.Keeper), portOfA, shopOfA)
	expect(t, "stored", one.write(0), portOfA, shopOfA)
}

func TestWithoutAStoreAReplicaRemembers(t *testing.T) {
	k := NewKeeper(nil, slog.New(slog.DiscardHandler))
	k.Settled(Outcome{Granted: Record{shopOfB}})
	expect(t, "held", heldBy(k), shopOfB)
}

func TestATenantCannotCrowdOutAnother(t *testing.T) {
	var record Record
	for i := range 100_000 {
		record = append(record, Claim{Namespace: "greedy", Kind: Host, Name: fmt.Sprintf("h%d.test", i)})
	}
	kept, cut := append(record, shopOfA, shopOfB).within(MaxSize)
	if size := len(kept.String()); size > MaxSize || size < MaxSize-100 || !slices.Equal(cut, []string{"greedy"}) {
		t.Errorf("%d bytes, with %v cut", size, cut)
	}
	expect(t, "the first and the last", Record{kept[0], kept[len(kept)-2], kept[len(kept)-1]}, record[0], shopOfA, shopOfB)
}

func FuzzParse(f *testing.F) {
	f.Add(Record{shopOfA, shopOfB, portOfA}.String())
	f.Add("\n a\tb  c d \r\nhalf a line")
	f.Fuzz(func(t *testing.T, text string) {
		record := Parse(text)
		expect(t, "read again", Parse(record.String()), record...)
	})
}

func heldBy(k *Keeper) Record {
	held, _ := k.Held()
	return held
}

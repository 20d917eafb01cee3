package ownership

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// lagAllowance is how long a stored claim stays though this replica has never
	// granted it. The replica that stored it may have seen its object first.
	lagAllowance = 5 * time.Second
	// retryEvery is how soon a failed write is tried again.
	retryEvery = time.Second
	warnEvery  = 10 * time.Minute
)

// A Store holds one record for all replicas, where no tenant can write.
type Store interface {
	// Follow reports the stored text at once and after each change, until ctx ends.
	// An error says that waiting will not help, as when a right is missing.
	Follow(ctx context.Context, seen func(Stored, error))
	// Save replaces the text, or returns [ErrChanged] if it is no longer old.
	Save(ctx context.Context, old Stored, text string) error
}

// Stored is a record's text at one version. It is zero if there is no record yet.
type Stored struct{ Text, Version string }

// ErrChanged says that another replica has written first.
var ErrChanged = errors.New("the record has changed")

// A Keeper joins what this replica has granted with what is stored. The store comes
// first, so replicas that saw changes in different orders end with one answer. Without
// a store that works, a replica still keeps its own answers for as long as it runs.
type Keeper struct {
	store         Store
	log           *slog.Logger
	loaded        chan struct{}
	markLoaded    func()
	changed, wake chan struct{}

	mu       sync.Mutex
	stored   Stored
	readable bool
	record   Record // stored, parsed, each claim once
	ranks    Ranks  // of record
	unused   bool   // no compile has been given this record
	outcome  *Outcome
	granted  map[Claim]int // how often outcome has each
	held     Record        // what joined returns, or nil if that depends on the time
	// expires has the stored claims that this replica does not grant, and when they go.
	expires map[Claim]time.Time
	dirty   bool // the store may need a write
	warned  map[string]time.Time
}

// NewKeeper returns a keeper, which uses the store once it is run. The store may be nil.
func NewKeeper(store Store, log *slog.Logger) *Keeper {
	k := &Keeper{
		store: store, log: log, loaded: make(chan struct{}), changed: make(chan struct{}, 1), wake: make(chan struct{}, 1),
		granted: map[Claim]int{}, expires: map[Claim]time.Time{}, warned: map[string]time.Time{},
	}
	if k.markLoaded = sync.OnceFunc(func() { close(k.loaded) }); store == nil {
		k.markLoaded()
	}
	return k
}

// Held returns the record for the next compile, which the caller must not change, and [Keeper.Overruled],
// which is false from then on. It waits until the store has first been read.
func (k *Keeper) Held() (held Record, overruled bool) {
	<-k.loaded
	k.mu.Lock()
	defer k.mu.Unlock()
	overruled, k.unused = k.overruled(), false
	if k.held != nil {
		return k.held, overruled
	}
	return k.joined(time.Now()), overruled
}

// Settled takes the outcome of a compile.
func (k *Keeper) Settled(outcome Outcome) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, before := time.Now(), k.outcome
	if k.outcome = &outcome; before == nil {
		before = new(Outcome)
	} else if slices.Equal(before.Granted, outcome.Granted) {
		return
	}
	// Most claims keep their order, and cost no lookup.
	var gone Record
	come := outcome.Granted
	for _, c := range before.Granted {
		if len(come) > 0 && come[0] == c {
			come = come[1:]
		} else {
			gone = append(gone, c)
		}
	}
	for _, c := range come {
		k.granted[c]++
	}
	for _, c := range gone {
		if k.granted[c]--; k.granted[c] == 0 { // this replica saw it given up
			delete(k.granted, c)
			k.expires[c] = now
		}
	}
	k.review(now)
}

// Changed signals that the stored record has changed; see [Keeper.Overruled].
func (k *Keeper) Changed() <-chan struct{} { return k.changed }

// Overruled reports whether another replica has stored a claim that the last compile
// refused. Only then does a change of the record call for another compile.
func (k *Keeper) Overruled() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.overruled()
}

func (k *Keeper) overruled() bool {
	return k.unused && k.outcome != nil && len(k.outcome.Refused) > 0 && slices.ContainsFunc(k.outcome.Refused, k.ranks.Has)
}

// Run follows the store and writes to it, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	defer k.markLoaded()
	if k.store == nil {
		return
	}
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { k.store.Follow(ctx, k.seen) })
	for {
		wake := k.wake
		if !k.save(ctx, time.Now()) {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(retryEvery):
		}
	}
}

func (k *Keeper) seen(stored Stored, err error) {
	defer k.markLoaded()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.readable = err == nil; err != nil {
		k.warn("cannot read the record of owners, so this replica may give a contested host to another namespace than the others do", "err", err)
		return
	}
	k.stored, k.record, k.ranks, k.unused = stored, nil, Ranks{}, true
	for _, c := range Parse(stored.Text) {
		if !k.ranks.Has(c) {
			k.ranks[c], k.record = len(k.record), append(k.record, c)
		}
	}
	k.review(time.Now())
	signal(k.changed)
}

// review brings expires up to date with the record and the outcome.
func (k *Keeper) review(now time.Time) {
	if k.held = nil; k.outcome == nil {
		return
	}
	maps.DeleteFunc(k.expires, func(c Claim, _ time.Time) bool { return k.granted[c] > 0 || !k.ranks.Has(c) })
	for _, c := range k.record {
		if _, known := k.expires[c]; !known && k.granted[c] == 0 {
			k.expires[c] = now.Add(lagAllowance)
		}
	}
	if len(k.expires) == 0 {
		k.held = k.joined(now)
	}
	k.dirty = true
	signal(k.wake)
}

// joined returns the stored claims that have not expired, and then this replica's others.
func (k *Keeper) joined(now time.Time) Record {
	all := make(Record, 0, max(len(k.record), len(k.granted))+1)
	for _, c := range k.record {
		if end, expires := k.expires[c]; !expires || now.Before(end) {
			all = append(all, c)
		}
	}
	if k.outcome == nil {
		return all
	}
	repeats := len(k.granted) < len(k.outcome.Granted)
	listed := map[Claim]bool{} // of those that several objects make
	for _, c := range k.outcome.Granted {
		if k.ranks.Has(c) || listed[c] {
			continue
		}
		if all = append(all, c); repeats && k.granted[c] > 1 {
			listed[c] = true
		}
	}
	return all
}

// save writes the record if it differs, and reports false if that failed.
func (k *Keeper) save(ctx context.Context, now time.Time) bool {
	old, text := k.next(now)
	if text == old.Text {
		return true
	}
	err := k.store.Save(ctx, old, text)
	if err == nil {
		return true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dirty = true
	if errors.Is(err, ErrChanged) || ctx.Err() != nil { // Follow is about to report what is there now
		return true
	}
	k.warn("cannot write the record of owners, so a new replica will give a contested host to the oldest object", "err", err)
	return false
}

// next returns what is stored, and the text that should be.
func (k *Keeper) next(now time.Time) (Stored, string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.readable || !k.dirty && len(k.expires) == 0 {
		return k.stored, k.stored.Text
	}
	k.dirty = false
	record, cut := k.joined(now).within(MaxSize)
	if len(cut) > 0 {
		k.warn("the record of owners is full, and leaves out the newest hosts and ports of its largest namespaces", "namespaces", cut[:min(len(cut), 10)])
	}
	return k.stored, record.String()
}

func (k *Keeper) warn(message string, args ...any) {
	if time.Since(k.warned[message]) > warnEvery {
		k.warned[message] = time.Now()
		k.log.Warn(message, args...)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

package pinstore

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"limpet.dev/limpet/affinity"
)

// Replicas talk on a second channel of the connection that brings them the pins,
// so a message there is read after every change that was made before it. A
// message is its kind, its sender, and for the last three a number and a pool.
const (
	sayHere    = "here"    // sent at each check of the mark
	sayLeaving = "leaving" // the sender stops
	sayTurn    = "turn"    // the sender has the pool's turn; only it waits for this
	sayAsk     = "ask"     // which of the keys that follow have connections that are closing?
	sayAnswer  = "answer"  // these do; the number is the question's
)

const (
	// A replica that has not been heard for this long is not waited for.
	silentAfter = 2 * time.Second
	// forgetAfter is how long such a replica may be thought to run without the store.
	forgetAfter = time.Hour
	// answerWait bounds the wait for a replica's answer, and longestTurn one turn.
	answerWait  = time.Second
	longestTurn = time.Second
	turnRetry   = time.Millisecond
	// formerLasts bridges the time in which a replica of an earlier release connects again.
	formerLasts = 10 * time.Second
)

// others is what this replica knows of the rest, and the answers that it waits for.
type others struct {
	self    string
	leaving atomic.Bool
	asked   atomic.Uint64
	state   atomic.Pointer[affinity.Replicas]

	mu        sync.Mutex
	heard     map[string]time.Time // this replica too
	former    time.Time            // when one last listened for pins alone
	questions map[string]*question
}

type question struct {
	missing  map[string]bool // the replicas that have yet to answer
	closing  []affinity.Key
	answered chan struct{}
}

func newOthers() *others {
	o := &others{self: rand.Text()[:12], heard: map[string]time.Time{}, questions: map[string]*question{}}
	o.state.Store(&affinity.Replicas{})
	return o
}

// expect opens a question for this replica or, with all set, for every one that is heard.
func (o *others) expect(all bool) (id string, q *question) {
	id = o.self + "-" + strconv.FormatUint(o.asked.Add(1), 10)
	q = &question{missing: map[string]bool{o.self: true}, answered: make(chan struct{})}
	o.mu.Lock()
	defer o.mu.Unlock()
	for replica, at := range o.heard {
		// Measured by our own messages, a delay at this replica does not silence the rest.
		if all && o.heard[o.self].Sub(at) < silentAfter {
			q.missing[replica] = true
		}
	}
	o.questions[id] = q
	return id, q
}

// await returns the keys that the answers have named.
func (o *others) await(ctx context.Context, id string, q *question) []affinity.Key {
	select {
	case <-q.answered:
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.questions, id)
	return q.closing
}

// answer needs the lock.
func (q *question) answer(replica string, closing []affinity.Key) {
	if q == nil || !q.missing[replica] {
		return
	}
	q.closing = append(q.closing, closing...)
	if delete(q.missing, replica); len(q.missing) == 0 {
		close(q.answered)
	}
}

// hear takes in a message, and returns the reply to it, if any.
func (o *others) hear(message string, pools Pools) (reply string) {
	words := strings.Split(message, " ")
	if len(words) < 2 {
		return ""
	}
	kind, sender := words[0], words[1]
	var id, pool string
	var keys []affinity.Key
	if len(words) >= 4 {
		id, pool = words[2], words[3]
		for _, word := range words[4:] {
			if key, err := affinity.ParseKey(word); err == nil {
				keys = append(keys, key)
			}
		}
	}
	if kind == sayAsk && id != "" {
		p := pools.Find(pool)
		return o.say(sayAnswer, id, pool, slices.DeleteFunc(keys, func(key affinity.Key) bool { return p == nil || !p.Closing(key) }))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch kind {
	case sayHere:
		_, known := o.heard[sender]
		if o.heard[sender] = time.Now(); !known && sender != o.self {
			return sayHere + " " + o.self
		}
	case sayLeaving:
		delete(o.heard, sender)
		for _, q := range o.questions {
			q.answer(sender, nil)
		}
	case sayTurn, sayAnswer:
		o.questions[id].answer(sender, keys)
	}
	return ""
}

func (o *others) say(kind, id, pool string, keys []affinity.Key) string {
	words := []string{kind, o.self, id, pool}
	for _, key := range keys {
		words = append(words, key.String())
	}
	return strings.Join(words, " ")
}

func (c *connection) publish(ctx context.Context, message string) error {
	return c.client.Do(ctx, c.client.B().Publish().Channel(c.layout.replicas).Message(message).Build()).Error()
}

// greet says that this replica is here, and brings what it knows of the others up to date.
func (o *others) greet(ctx context.Context, c *connection) {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	if !o.leaving.Load() {
		_ = c.publish(ctx, sayHere+" "+o.self) // the check of the mark meets the same failure
	}
	former := false
	for _, node := range c.client.Nodes() {
		counts, _ := node.Do(ctx, node.B().PubsubNumsub().Channel(c.layout.channel, c.layout.replicas).Build()).AsIntMap()
		former = former || counts[c.layout.channel] > counts[c.layout.replicas]
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if former {
		o.former = time.Now()
	}
	state := affinity.Replicas{NeedLearnedKeys: time.Since(o.former) < formerLasts}
	for replica, at := range o.heard {
		if time.Since(at) > forgetAfter {
			delete(o.heard, replica)
		} else if time.Since(at) > silentAfter {
			state.Silent = true
		}
	}
	o.state.Store(&state)
}

// coordinator returns the connection to a shared store that answers, or nil.
func (s *Store) coordinator() *connection {
	if s.valkey == nil || s.away.Load() {
		return nil
	}
	return s.valkey.connection.Load()
}

// Replicas implements [affinity.SharedStore].
func (s *Store) Replicas() affinity.Replicas {
	if s.valkey == nil {
		return affinity.Replicas{}
	}
	return *s.valkey.others.state.Load()
}

// Settle implements [affinity.SharedStore].
func (s *Store) Settle(ctx context.Context, pool string, keys []affinity.Key) []affinity.Key {
	c := s.coordinator()
	if c == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(answerWait, s.timeout))
	defer cancel()
	o := s.valkey.others
	id, q := o.expect(true)
	if c.publish(ctx, o.say(sayAsk, id, pool, keys)) != nil {
		cancel()
	}
	return o.await(ctx, id, q)
}

// Turn implements [affinity.SharedStore].
func (s *Store) Turn(ctx context.Context, pool string) (leave func()) {
	c := s.coordinator()
	if c == nil {
		return func() {}
	}
	o, longest := s.valkey.others, max(longestTurn, s.timeout)
	id, q := o.expect(false)
	step := func(ctx context.Context, verb string) (first bool, err error) {
		ctx, cancel := context.WithTimeout(ctx, s.timeout)
		defer cancel()
		args := []string{id, verb, strconv.FormatInt(longest.Milliseconds(), 10), c.layout.replicas, o.say(sayTurn, id, pool, nil)}
		texts, err := run(ctx, c.client, turnScript, []valkey.LuaExec{{Keys: []string{c.layout.turns + pool}, Args: args}})
		return err == nil && texts[0] != "", err
	}
	bounded, cancel := context.WithTimeout(ctx, 2*longest)
	defer cancel()
	first, err := step(bounded, "take")
	for ; !first && err == nil; first, err = step(bounded, "take") {
		time.Sleep(turnRetry)
	}
	if err != nil {
		cancel() // the write that follows meets the same failure, and reports it
	}
	o.await(bounded, id, q)
	return func() {
		if !s.away.Load() {
			_, _ = step(ctx, "leave") // or else the turn expires
		}
	}
}

package pinstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"limpet.dev/limpet/affinity"
)

const (
	connectTimeout = 3 * time.Second
	// A connection that has not answered a ping for this long is dead.
	silenceTimeout = 5 * time.Second
	// bufferSize holds a few hundred writes, at an eighth of the library's default.
	bufferSize = 64 << 10
)

// A valkeyStore is shared by replicas, each of which mirrors all its pins.
type valkeyStore struct {
	address address
	log     *slog.Logger
	// answered is told whenever the server is seen to work.
	answered func()
	others   *others

	connection atomic.Pointer[connection] // nil while there is none
	stop       context.CancelFunc
	follower   sync.WaitGroup

	// The follower alone uses these; see locate.
	cluster  Cluster
	ownSpace bool
}

// A connection is one client, and the key space that it found.
type connection struct {
	client valkey.Client
	layout layout
	// While a replica starts, refilled counts the pins from before startedAt that reach it late.
	startedAt, refilled atomic.Int64
}

var errNotConnected = errors.New("there is no connection")

// openValkey fails only on what waiting would not cure, such as a wrong password.
func openValkey(a address, log *slog.Logger) (*valkeyStore, error) {
	client, err := a.dial(0)
	if err == nil {
		defer client.Close()
		// A server that wants a password, or forbids scripts, says so only when asked for one.
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		key := newLayout(a.prefix, a.client.SelectDB).key("", affinity.Key{})
		_, err = run(ctx, client, getScript, []valkey.LuaExec{{Keys: []string{key}}})
	}
	return &valkeyStore{address: a, log: log, others: newOthers(), stop: func() {}}, refusal(a.name, err)
}

// dial takes the addresses in turn, attempt by attempt. Given several at once, the
// library would take them for a cluster, and they may be a primary and its standby.
func (a address) dial(attempt int) (valkey.Client, error) {
	options := a.client
	if options.Sentinel.MasterSet == "" {
		options.InitAddress = []string{options.InitAddress[attempt%len(options.InitAddress)]}
	}
	options.ClientName = "limpet"
	options.DisableCache = true // the pools are the cache
	options.DisableRetry = true // the guard decides when to try again
	options.AlwaysPipelining = true
	options.PipelineMultiplex = -1
	options.ReadBufferEachConn, options.WriteBufferEachConn = bufferSize, bufferSize
	options.ConnWriteTimeout = silenceTimeout
	options.Dialer.Timeout, options.Sentinel.Dialer.Timeout = connectTimeout, connectTimeout
	return valkey.NewClient(options)
}

// refusal explains an error that the operator must correct. It is nil for a server
// that is only down, full, loading or not the primary.
func refusal(name string, err error) error {
	if err == nil {
		return nil
	}
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch text := err.Error(); {
	case strings.Contains(text, "WRONGPASS"), strings.Contains(text, "invalid password"), strings.Contains(text, "without any password configured"):
		return fmt.Errorf("%s refused the user or password; correct them", name)
	case strings.Contains(text, "NOAUTH"):
		return fmt.Errorf("%s wants a password; give it with --pins-password-file", name)
	case strings.Contains(text, "unknown command"): // the server repeats the arguments, password and all
		return fmt.Errorf("%s lacks a command that Limpet needs; use Valkey, or Redis 6 or later", name)
	case strings.Contains(text, "NOPERM"), strings.Contains(text, "ACL failure"), strings.Contains(text, "can't run this command"):
		return fmt.Errorf("%s forbids what Limpet needs: %w; allow it in the user's ACL", name, err)
	case certificate, strings.Contains(text, "DB index"), strings.Contains(text, "SELECT is not allowed"):
		return fmt.Errorf("cannot use %s: %w; correct the address", name, err)
	}
	return nil
}

func (s *valkeyStore) ping(ctx context.Context) error {
	_, _, err := s.Get(ctx, "", affinity.Key{})
	return err
}

func (s *valkeyStore) close() error {
	if c := s.connection.Load(); c != nil {
		ctx, cancel := context.WithTimeout(context.Background(), min(s.address.timeout, answerWait))
		defer cancel()
		s.others.leaving.Store(true)
		_ = c.publish(ctx, sayLeaving+" "+s.others.self) // or else they notice the silence
	}
	s.stop()
	s.follower.Wait()
	return nil
}

// run makes one round trip, and a second if a server has yet to see the script.
// The library's own batch loads the script on every node first, and so fails
// while any replica of a cluster is down.
func run(ctx context.Context, client valkey.Client, script script, calls []valkey.LuaExec) ([]string, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	commands := make(valkey.Commands, len(calls))
	for i, c := range calls {
		commands[i] = client.B().Evalsha().Sha1(script.sha).Numkeys(1).Key(c.Keys...).Arg(c.Args...).Build()
	}
	results := client.DoMulti(ctx, commands...)
	var unknown []int
	commands = nil
	for i, c := range calls {
		if err, ok := valkey.IsValkeyErr(results[i].Error()); ok && err.IsNoScript() {
			unknown = append(unknown, i)
			commands = append(commands, client.B().Eval().Script(script.source).Numkeys(1).Key(c.Keys...).Arg(c.Args...).Build())
		}
	}
	if len(unknown) > 0 {
		for i, result := range client.DoMulti(ctx, commands...) {
			results[unknown[i]] = result
		}
	}
	texts := make([]string, len(results))
	for i, result := range results {
		var err error
		if texts[i], err = result.ToString(); err != nil {
			return nil, err
		}
	}
	return texts, nil
}

func (s *valkeyStore) Get(ctx context.Context, pool string, key affinity.Key) (affinity.Pin, bool, error) {
	c := s.connection.Load()
	if c == nil {
		return affinity.Pin{}, false, errNotConnected
	}
	texts, err := run(ctx, c.client, getScript, []valkey.LuaExec{{Keys: []string{c.layout.key(pool, key)}}})
	if err != nil {
		return affinity.Pin{}, false, err
	}
	n, err := c.layout.parseNotice(texts[0])
	return n.pin, err == nil, nil // what is not a pin is no pin, and Put overwrites it
}

func (s *valkeyStore) Put(ctx context.Context, pool string, writes []affinity.Write) ([]affinity.Pin, error) {
	c := s.connection.Load()
	if c == nil {
		return nil, errNotConnected
	}
	var ends []valkey.LuaExec
	puts := make([]valkey.LuaExec, 0, len(writes))
	for _, w := range writes {
		keys := []string{c.layout.key(pool, w.Pin.Key)}
		if w.Pin.Pod == "" {
			ends = append(ends, valkey.LuaExec{Keys: keys, Args: []string{
				c.layout.channel, strconv.FormatInt(micros(w.Pin.Placed), 10), strconv.FormatInt(affinity.EndLasts.Milliseconds(), 10),
			}})
			continue
		}
		// A time to live, unlike a deadline, does not depend on the clocks agreeing.
		ttl := max(time.Until(w.Pin.Expires).Milliseconds(), 1)
		puts = append(puts, valkey.LuaExec{Keys: keys, Args: []string{
			c.layout.channel, encodeValue(w.Pin), strconv.FormatInt(ttl, 10), strconv.FormatInt(micros(w.Replaces), 10),
		}})
	}
	if _, err := run(ctx, c.client, endScript, ends); err != nil {
		return nil, err
	}
	texts, err := run(ctx, c.client, putScript, puts)
	if err != nil {
		return nil, err
	}
	stands := make([]affinity.Pin, len(writes))
	for i, w := range writes {
		if stands[i] = w.Pin; w.Pin.Pod == "" {
			continue
		}
		text := texts[0]
		if texts = texts[1:]; text == "" {
			continue
		}
		// One unreadable key must not take the store away from the rest.
		if n, err := c.layout.parseNotice(text); err == nil {
			stands[i] = n.pin
		}
	}
	return stands, nil
}

func (s *valkeyStore) Delete(ctx context.Context, pool string, pins []affinity.Pin) error {
	c := s.connection.Load()
	if c == nil {
		return errNotConnected
	}
	calls := make([]valkey.LuaExec, len(pins))
	for i, pin := range pins {
		calls[i] = valkey.LuaExec{
			Keys: []string{c.layout.key(pool, pin.Key)},
			Args: []string{c.layout.channel, strconv.FormatInt(micros(pin.Placed), 10)},
		}
	}
	_, err := run(ctx, c.client, deleteScript, calls)
	return err
}

package pinstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"limpet.dev/limpet/affinity"
)

const (
	connectTimeout = 3 * time.Second
	// A connection that has not answered a ping for this long is dead.
	silenceTimeout = 5 * time.Second
)

// A valkeyStore is shared by replicas, each of which mirrors all its pins.
type valkeyStore struct {
	client valkey.Client
	layout layout
	log    *slog.Logger

	stop     context.CancelFunc
	follower sync.WaitGroup
}

func openValkey(a address, log *slog.Logger) (*valkeyStore, error) {
	options := a.client
	options.ClientName = "limpet"
	options.DisableCache = true // the pools are the cache
	options.DisableRetry = true // the guard decides when to try again
	options.AlwaysPipelining = true
	options.PipelineMultiplex = -1
	options.ConnWriteTimeout = silenceTimeout
	options.Dialer.Timeout, options.Sentinel.Dialer.Timeout = connectTimeout, connectTimeout
	client, err := valkey.NewClient(options)
	if err != nil {
		return nil, describe(a.name, err)
	}
	s := &valkeyStore{client: client, layout: newLayout(a.prefix, options.SelectDB), log: log, stop: func() {}}
	// A server that wants a password, or forbids scripts, says so only when asked for one.
	ctx, cancel := context.WithTimeout(context.Background(), silenceTimeout)
	defer cancel()
	if err := s.ping(ctx); err != nil {
		client.Close()
		return nil, describe(a.name, err)
	}
	return s, nil
}

func describe(name string, err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "WRONGPASS"), strings.Contains(text, "invalid password"):
		return fmt.Errorf("%s refused the user or password; correct them", name)
	case strings.Contains(text, "NOAUTH"):
		return fmt.Errorf("%s wants a password; give it with --pins-password-file", name)
	case strings.Contains(text, "unknown command"): // the server repeats the arguments, password and all
		return fmt.Errorf("%s lacks a command that Limpet needs; use Valkey, or Redis 6 or later", name)
	default:
		return fmt.Errorf("cannot use %s: %w; check the address, and that the server is up", name, err)
	}
}

func (s *valkeyStore) ping(ctx context.Context) error {
	_, _, err := s.Get(ctx, "", affinity.Key{})
	return err
}

func (s *valkeyStore) close() error {
	s.stop()
	s.client.Close()
	s.follower.Wait()
	return nil
}

// run makes one round trip, and a second if a server has yet to see the script.
// The library's own batch loads the script on every node first, and so fails
// while any replica of a cluster is down.
func (s *valkeyStore) run(ctx context.Context, script script, calls []valkey.LuaExec) ([]string, error) {
	commands := make(valkey.Commands, len(calls))
	for i, c := range calls {
		commands[i] = s.client.B().Evalsha().Sha1(script.sha).Numkeys(1).Key(c.Keys...).Arg(c.Args...).Build()
	}
	results := s.client.DoMulti(ctx, commands...)
	var unknown []int
	commands = nil
	for i, c := range calls {
		if err, ok := valkey.IsValkeyErr(results[i].Error()); ok && err.IsNoScript() {
			unknown = append(unknown, i)
			commands = append(commands, s.client.B().Eval().Script(script.source).Numkeys(1).Key(c.Keys...).Arg(c.Args...).Build())
		}
	}
	if len(unknown) > 0 {
		for i, result := range s.client.DoMulti(ctx, commands...) {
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
	texts, err := s.run(ctx, getScript, []valkey.LuaExec{{Keys: []string{s.layout.key(pool, key)}}})
	if err != nil {
		return affinity.Pin{}, false, err
	}
	n, err := s.layout.parseNotice(texts[0])
	return n.pin, err == nil, nil // what is not a pin is no pin, and Put overwrites it
}

func (s *valkeyStore) Put(ctx context.Context, pool string, writes []affinity.Write) ([]affinity.Pin, error) {
	calls := make([]valkey.LuaExec, len(writes))
	for i, w := range writes {
		// A time to live, unlike a deadline, does not depend on the clocks agreeing.
		ttl := max(time.Until(w.Pin.Expires).Milliseconds(), 1)
		calls[i] = valkey.LuaExec{
			Keys: []string{s.layout.key(pool, w.Pin.Key)},
			Args: []string{s.layout.channel, encodeValue(w.Pin), strconv.FormatInt(ttl, 10), strconv.FormatInt(micros(w.Replaces), 10)},
		}
	}
	texts, err := s.run(ctx, putScript, calls)
	if err != nil {
		return nil, err
	}
	stands := make([]affinity.Pin, len(texts))
	for i, text := range texts {
		stands[i] = writes[i].Pin // one unreadable key must not take the store away from the rest
		if n, err := s.layout.parseNotice(text); err == nil {
			stands[i] = n.pin
		}
	}
	return stands, nil
}

func (s *valkeyStore) Delete(ctx context.Context, pool string, pins []affinity.Pin) error {
	calls := make([]valkey.LuaExec, len(pins))
	for i, pin := range pins {
		calls[i] = valkey.LuaExec{
			Keys: []string{s.layout.key(pool, pin.Key)},
			Args: []string{s.layout.channel, strconv.FormatInt(micros(pin.Placed), 10)},
		}
	}
	_, err := s.run(ctx, deleteScript, calls)
	return err
}

var errUnsubscribed = errors.New("the server ended the subscription")

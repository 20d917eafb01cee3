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
	client        valkey.Client
	layout        layout
	log           *slog.Logger
	put, del, get *valkey.Lua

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
	s := &valkeyStore{
		client: client, layout: newLayout(a.prefix, options.SelectDB), log: log, stop: func() {},
		put: valkey.NewLuaScript(putSource), del: valkey.NewLuaScript(deleteSource), get: valkey.NewLuaScript(getSource),
	}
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

// run makes one round trip for one call, and two for any number more.
func (s *valkeyStore) run(ctx context.Context, script *valkey.Lua, calls []valkey.LuaExec) ([]string, error) {
	var results []valkey.ValkeyResult
	if len(calls) == 1 {
		results = append(results, script.Exec(ctx, s.client, calls[0].Keys, calls[0].Args))
	} else {
		results = script.ExecMulti(ctx, s.client, calls...)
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
	texts, err := s.run(ctx, s.get, []valkey.LuaExec{{Keys: []string{s.layout.key(pool, key)}}})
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
	texts, err := s.run(ctx, s.put, calls)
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
	_, err := s.run(ctx, s.del, calls)
	return err
}

var errUnsubscribed = errors.New("the server ended the subscription")

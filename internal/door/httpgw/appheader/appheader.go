// Package appheader writes and reads the fields by which Limpet and a pod talk about
// sessions. Their values are the structured fields of RFC 9651.
package appheader

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
)

// MaxValues bounds the claims of one response, and its releases: each is a write to the pin store.
const MaxValues = 16

// AppendAffinity appends the value of Limpet-Affinity for a choice. It appends nothing
// for a request without a session, unless its pod is draining.
func AppendAffinity(b []byte, c *affinity.Choice) []byte {
	if c.State != "" {
		b = append(append(b, "state="...), c.State...)
		b = strconv.AppendInt(append(b, ", epoch="...), c.Epoch, 10)
		if c.From != "" {
			b = strconv.AppendQuoteToASCII(append(b, ", from="...), c.From[strings.IndexByte(c.From, '/')+1:])
		}
	}
	if c.Member.Pod().State != affinity.Draining {
		return b
	}
	if c.State != "" {
		b = append(b, ", "...)
	}
	return append(b, "draining"...)
}

// Wishes are what a pod asks for in a response. A pod's name is empty where none is given.
type Wishes struct {
	Claims []Claim
	// ReleaseOwn ends the session of the request, and Releases those of these values.
	ReleaseOwn bool
	Releases   []string
	Replay     bool
	ReplayPod  string
}

// A Claim pins a value to a pod.
type Claim struct{ Value, Pod string }

// Parse reads the fields of a response. Its error names the field and says what to write.
// Parameters and keys that it does not know are ignored, as RFC 9651 asks.
func Parse(h message.Header) (w Wishes, err error) {
	for _, field := range []struct {
		name, example string
		read          func(lines []string) error
	}{
		{message.LimpetClaim, `"room-7" or "room-7";pod="app-3"`, w.readClaims},
		{message.LimpetRelease, `?1 or "room-7"`, w.readReleases},
		{message.LimpetReplay, `elsewhere or pod="app-3"`, w.readReplay},
	} {
		var lines []string
		for _, f := range h {
			if f.Is(field.name) && len(f.Value) > 0 {
				lines = append(lines, string(f.Value))
			}
		}
		if lines == nil {
			continue
		}
		if err := field.read(lines); err != nil {
			return Wishes{}, fmt.Errorf("%s: %w; write %s", field.name, err, field.example)
		}
	}
	return w, nil
}

func (w *Wishes) readClaims(lines []string) error {
	return eachItem(lines, func(item httpsfv.Item) (err error) {
		var c Claim
		if c.Value, err = textOf(item.Value); err != nil {
			return err
		}
		if pod, named := item.Params.Get("pod"); named {
			c.Pod, err = textOf(pod)
		}
		w.Claims = append(w.Claims, c)
		return err
	})
}

func (w *Wishes) readReleases(lines []string) error {
	return eachItem(lines, func(item httpsfv.Item) error {
		if own, is := item.Value.(bool); is {
			w.ReleaseOwn = w.ReleaseOwn || own
			return nil
		}
		value, err := textOf(item.Value)
		w.Releases = append(w.Releases, value)
		return err
	})
}

func (w *Wishes) readReplay(lines []string) error {
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil {
		return errSyntax
	}
	member, named := dictionary.Get("pod")
	if !named {
		member, _ = dictionary.Get("elsewhere")
	}
	item, _ := member.(httpsfv.Item)
	if named {
		w.Replay = true
		w.ReplayPod, err = textOf(item.Value)
		return err
	}
	var says bool
	if w.Replay, says = item.Value.(bool); !says {
		return errors.New("it does not say where")
	}
	return nil
}

// errSyntax stands for the library's errors, since a value may be a secret and must stay out of the log.
var errSyntax = errors.New("it is not a structured field")

func eachItem(lines []string, use func(httpsfv.Item) error) error {
	list, err := httpsfv.UnmarshalList(lines)
	if err != nil {
		return errSyntax
	}
	if len(list) > MaxValues {
		return fmt.Errorf("it has more than %d values", MaxValues)
	}
	for _, member := range list {
		item, _ := member.(httpsfv.Item) // an inner list has no value
		if err := use(item); err != nil {
			return err
		}
	}
	return nil
}

// textOf takes a bare item, for which the library has no type. It refuses a number, since 007 would be read as 7.
func textOf(bare any) (text string, err error) {
	switch v := bare.(type) {
	case string:
		text = v
	case httpsfv.Token:
		text = string(v)
	case httpsfv.DisplayString:
		text = string(v)
	case []byte:
		text = string(v)
	default:
		return "", errors.New("a value is not a string")
	}
	if text == "" || len(text) > request.MaxKey {
		return "", fmt.Errorf("a value is empty, or longer than %d bytes", request.MaxKey)
	}
	return text, nil
}

package rules

// Keys that a response's body hands out.

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/coding"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	// maxSearched is how far into a response, decompressed, a key is looked for.
	maxSearched = 8 << 20
	// maxUndecoded bounds the compressed bytes that may give no output. A block of deflate has up to half as many.
	maxUndecoded = 128 << 10
)

var errNoDecoder = errors.New("too many compressed responses are being searched for keys")

func (s *source) isInResponseBody() bool {
	return s.Kind == snapshot.LearnJSON || s.Kind == snapshot.LearnText
}

func (b *backend) searchesResponses() bool {
	return slices.ContainsFunc(b.sources, func(s source) bool { return s.isInResponseBody() })
}

// searchable asks the pod for a response that is cheap to search.
type searchable struct{ *backend }

func newSearchable(b *backend) stage { return when(b.searchesResponses(), searchable{b}) }

func (b searchable) run(x *Exchange) Step {
	offers, ok := x.req.FieldList("Accept-Encoding")
	if !ok || !slices.ContainsFunc(b.sources, func(s source) bool { return s.isInResponseBody() && x.learnsFrom(&s) }) {
		return next
	}
	if x.router.rules.decoders.areShort(b.Pool) {
		offers = ""
	}
	start := len(x.req.Buf)
	for offer := range strings.SplitSeq(offers, ",") {
		name, _ := text.Cut(offer, ';')
		if c := coding.Parse(text.Trim(name)); c == coding.Gzip || c == coding.Deflate {
			x.req.Join(text.Trim(offer), ", ")
		}
	}
	kept := strings.TrimSuffix(text.View(x.req.Since(start)), ", ")
	x.req.Head.Header.Set("Accept-Encoding", text.Bytes(cmp.Or(kept, "identity")))
	return next
}

// A search is the look for keys in one response's body.
type search struct {
	x       *Exchange
	finders []finder // those that are not done
	seen    int
	// decoder is set for a compressed body, and has its memory reserved.
	decoder *coding.Stream
	coding  coding.Coding
}

type finder struct {
	scan.Finder
	*source
}

// beginSearch decides whether a response's body is searched.
type beginSearch struct{ *backend }

func newSearch(b *backend) responseStage {
	return whenResponding(b.searchesResponses(), beginSearch{b})
}

func (b beginSearch) respond(x *Exchange, status int, h *message.Header) {
	if status == http.StatusNoContent || x.req.Method() == http.MethodHead {
		return
	}
	var finders []finder
	if f := x.endFinder(status); f != nil && !h.Has("Content-Encoding") { // so short a body is not compressed
		finders = append(finders, finder{f, x.source})
	}
	for i := 0; i < len(b.sources) && status/100 == 2; i++ {
		if f := x.finderFor(&b.sources[i], *h); f != nil {
			finders = append(finders, finder{f, &b.sources[i]})
		}
	}
	if finders == nil {
		return
	}
	name, _ := h.Get("Content-Encoding")
	s := &search{x: x, finders: finders, coding: coding.Parse(text.View(name))}
	switch {
	case s.coding == coding.Identity:
	case s.coding == coding.Unknown:
		x.warn("a response is not searched for keys: its Content-Encoding is none of " + coding.Known)
		return
	case !x.router.rules.decoders.reserve(b.Pool, s.coding):
		x.refuse(noBufferRoom, errNoDecoder) // the client must not be given an id that has no pin
		return
	default:
		s.decoder = coding.NewStream(s.coding, s.take)
	}
	x.search = s
}

// finderFor returns nil if the response cannot have a value at that source.
func (x *Exchange) finderFor(s *source, h message.Header) scan.Finder {
	if !s.isInResponseBody() || !x.learnsFrom(s) {
		return nil
	}
	switch kind, events := mediaType(h), isEventStream(h); {
	case s.Handshake == snapshot.EventStream && !events:
	case s.Kind == snapshot.LearnText:
		return scan.NewText(s.Name)
	case events:
		return scan.NewEvents(false, s.paths...)
	case slices.ContainsFunc(linesOfJSON, func(end string) bool { return strings.HasSuffix(kind, end) }):
		return scan.NewEvents(true, s.paths...)
	case mayBeJSON(kind):
		f := new(scan.Field)
		f.Reset(s.paths[0])
		return f
	}
	return nil
}

// linesOfJSON end the media types whose every line is a document.
var linesOfJSON = []string{"ndjson", "jsonl", "jsonlines", "json-seq", "stream+json"}

// Searches reports whether the rest of the response's body is to go through [Exchange.Search].
func (x *Exchange) Searches() bool { return x.search != nil }

// Search is given each piece of the response's body before the client is, and told which is the
// last; that may be empty. The final withheld bytes of the body so far must wait for the next
// piece. If wait is set, all must wait for [Exchange.Commit].
func (x *Exchange) Search(piece []byte, last bool) (withheld int, wait bool) {
	s := x.search
	var over bool
	if s.decoder == nil {
		over = s.take(piece)
	} else {
		withheld, over = s.decoder.Feed(piece)
	}
	if over || last || withheld > maxUndecoded {
		s.close()
		if last { // a value may end with the body
			for _, f := range s.finders {
				x.found(f)
			}
		}
		x.search, withheld = nil, 0
	}
	return withheld, len(x.commits) > 0
}

// take is given the body, decompressed, and reports whether the search is over.
func (s *search) take(piece []byte) (over bool) {
	if s.seen += len(piece); s.seen > maxSearched {
		piece = piece[:max(len(piece)-(s.seen-maxSearched), 0)]
	}
	// A preset has one id in a response. What follows is the session's own talk, which its client can choose.
	var preset string
	isSettled := func(f finder) bool { return preset != "" && f.Preset == preset }
	s.finders = slices.DeleteFunc(s.finders, func(f finder) bool {
		done := !isSettled(f) && f.Feed(piece)
		if done && s.x.found(f) {
			preset = cmp.Or(f.Preset, preset)
		}
		return done
	})
	s.finders = slices.DeleteFunc(s.finders, isSettled)
	if s.seen > maxSearched {
		s.finders = nil
	}
	return len(s.finders) == 0
}

// close may be called twice.
func (s *search) close() {
	if d := s.decoder; d != nil {
		s.decoder = nil
		defer s.x.router.rules.decoders.release(s.x.backend.Pool, s.coding)
		d.Close()
	}
}

// found has a finder's value pinned before the client sees it, and reports whether there is one.
func (x *Exchange) found(f finder) bool {
	value := f.Value()
	switch {
	case len(value) == 0 || len(value) > request.MaxKey:
		return false
	case f.source == x.source: // see endFinder
		x.beforeSending(x.endSession)
	case f.Preset == "":
		x.learn(text.View(value), "")
	default:
		x.learnHandshake(value, f.source)
	}
	return true
}

package relay

import (
	"io"

	"limpet.dev/limpet/internal/netio/eventloop"
)

// A searchedBody is the end that a response's body comes from while the rules look for keys in it.
// It passes each piece on as it comes, but for bytes that name a key whose pin is yet to be stored.
type searchedBody struct {
	end   // the pod's
	x     *exchange
	left  int64            // of the body; negative if that is unknown
	held  eventloop.Buffer // counts towards the loop's budget
	given int              // of held, by the last read
	// withheld is how many of the last bytes of held cannot go yet. With waiting, none can until the rules commit.
	withheld int
	waiting  bool
}

func (s *searchedBody) read() ([]byte, error) {
	loop, rules := s.x.w.loop, &s.x.rules
	s.held.Drop(loop, s.given)
	for s.given = 0; !s.waiting; {
		if s.given = max(s.held.Len()-s.withheld, 0); s.given > 0 {
			return s.held.Bytes()[:s.given], nil
		}
		data, err := s.end.read()
		if !rules.Searches() || err != nil && !isEOF(err) {
			return data, err
		}
		// A client that knows the length takes the last byte for the end.
		s.left -= int64(len(data))
		if s.withheld, s.waiting = rules.Search(data, err != nil || s.left == 0); s.waiting || s.withheld > 0 || s.held.Len() > 0 {
			s.held.Add(loop, data)
		} else if err != nil {
			return nil, io.EOF
		} else {
			return data, nil
		}
	}
	return nil, eventloop.ErrAgain
}

// idle reports whether the pod's bytes can go straight to the client again.
func (s *searchedBody) idle() bool {
	return !s.waiting && s.held.Len() == s.given && !s.x.rules.Searches()
}

func (s *searchedBody) ended() bool { return s.idle() && s.end.ended() }

func (s *searchedBody) wire() *framer {
	if s.idle() {
		return s.end.wire()
	}
	return nil
}

// commitSearch stores the pins that the response waits for.
func (x *exchange) commitSearch() {
	x.offload(x.rules.Commit, func() {
		if x.searched.waiting = false; !x.failPending() {
			x.advance()
		}
	})
}

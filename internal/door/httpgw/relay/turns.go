package relay

import "slices"

// A sender is an HTTP/2 stream that may have to wait for room.
type sender interface {
	// maySend reports whether its turn would be of any use. That of a closed one is, to forget it.
	maySend() bool
	takeTurn()
}

// turns are the streams of a connection that wait for room to send, in order.
type turns[S sender] []S

// take lets them send. One that does goes to the back, if it has more.
func (t *turns[S]) take() {
	n, kept := len(*t), 0
	for i := range n {
		if s := (*t)[i]; s.maySend() {
			s.takeTurn()
		} else {
			(*t)[kept] = s
			kept++
		}
	}
	*t = slices.Delete(*t, kept, n)
}

package eventloop

// bulkFrom is the size of a read after which the next bytes are spliced.
const bulkFrom = 16 << 10

// Relay passes on from's input for as long as the socket takes it, and returns how many
// bytes. The error is [ErrAgain] if a handler of theirs will be called when there is more
// to do, and otherwise the end of from's input.
func (s *Socket) Relay(from *Socket) (moved int, err error) {
	if from.err != nil { // a write may be the first to hear of a reset, and what came before it often says why
		from.readable = true
	}
	for err == nil && s.err == nil {
		if n := len(from.in); n > 0 {
			s.Write(from.in)
			from.Discard(n)
			moved += n
		}
		if from.Drained() {
			break
		}
		if s.Full() || !s.writable {
			s.wantsRoom = true
			break
		}
		if from.bulk {
			if n := s.spliceBulk(from); n > 0 {
				moved += n
				continue
			}
		}
		if err = from.Fill(); err == nil {
			from.bulk = len(from.in) >= bulkFrom || len(from.in) == smallRead && s.loop.Pressed()
		}
	}
	if err == nil || IsAgain(err) {
		from.mute(!s.writable)
		return moved, ErrAgain
	}
	return moved, err
}

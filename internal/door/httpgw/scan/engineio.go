package scan

// MaxClosing bounds the payloads of Engine.IO in which a close packet is looked for.
const MaxClosing = 1024

// An EngineIOClose finds the close packet at the end of a polling body. The zero value is ready.
type EngineIOClose struct {
	size         int
	last, second byte // from the end
}

// Feed takes the next piece, and reports whether the body is too long to look at.
func (e *EngineIOClose) Feed(p []byte) (done bool) {
	for _, c := range p[max(len(p)-2, 0):] {
		e.last, e.second = c, e.last
	}
	e.size += len(p)
	return e.size > MaxClosing
}

// Found reports, at the body's end, whether its last packet closes the session. Packets
// are separated by 0x1e, which none can contain.
func (e *EngineIOClose) Found() bool {
	return e.last == '1' && (e.size == 1 || e.size <= MaxClosing && e.second == 0x1e)
}

package scan

import "bytes"

// MaxEvents is how many of a stream's events are searched.
const MaxEvents = 32

const dataField = "data:"

// Events finds a field in the first events of a stream, each of which is a JSON document.
type Events struct {
	paths  []Path
	fields []Field
	// lines says that each line is an event. Otherwise they are server-sent events.
	lines bool

	matched  int // bytes of dataField at the line's start; negative if the line is another field
	afterCR  bool
	hasData  bool
	finished int
	value    []byte
}

// NewEvents looks for whichever of the paths an event has.
func NewEvents(lines bool, paths ...Path) *Events {
	e := &Events{paths: paths, fields: make([]Field, len(paths)), lines: lines}
	e.startEvent()
	return e
}

func (e *Events) startEvent() {
	e.hasData = false
	for i, path := range e.paths {
		e.fields[i].Reset(path)
	}
}

// Value implements [Finder].
func (e *Events) Value() []byte { return e.value }

func (e *Events) done() bool { return len(e.value) > 0 || e.finished == MaxEvents }

// Feed implements [Finder].
func (e *Events) Feed(p []byte) (done bool) {
	for len(p) > 0 && !e.done() {
		n, endsCRLF := 1, e.afterCR && p[0] == '\n'
		switch e.afterCR = p[0] == '\r'; {
		case endsCRLF:
		case p[0] == '\n' || p[0] == '\r':
			e.endLine()
		case !e.lines && e.matched >= 0 && e.matched < len(dataField):
			if e.matched++; p[0] != dataField[e.matched-1] {
				e.matched = -1
			}
		default:
			if n = bytes.IndexAny(p, "\r\n"); n < 0 {
				n = len(p)
			}
			if e.matched >= 0 {
				e.data(p[:n])
			}
		}
		p = p[n:]
	}
	return e.done()
}

func (e *Events) endLine() {
	switch {
	case e.matched == 0 && e.hasData:
		e.finished++
		e.startEvent()
	case e.matched == len(dataField):
		e.data([]byte{'\n'})
	}
	e.matched = 0
}

// data takes the value that ends first, so that the result does not depend on where pieces are cut.
func (e *Events) data(p []byte) {
	e.hasData = true
	mostLeft := -1
	for i := range e.fields {
		f := &e.fields[i]
		if left := len(f.feed(p)); len(f.Value()) > 0 && left > mostLeft {
			e.value, mostLeft = f.Value(), left
		}
	}
}

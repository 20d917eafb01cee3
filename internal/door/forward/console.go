package forward

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/display"
)

const (
	// maxQueued lines wait for a reader. Scripts read the first line and no more.
	maxQueued = 8192
	// repeatAfter is how soon one kind of problem is told again.
	repeatAfter = 5 * time.Second
	redrawEvery = 250 * time.Millisecond
)

// A console prints lines, and below them the live table. It never makes a
// connection wait: when its reader stops, it drops lines.
type console struct {
	out, err io.Writer
	screen   func() (width, height int, ok bool)
	table    func() []string
	lines    chan line
	done     chan struct{}
	live     atomic.Bool // the table is wanted
	dropped  atomic.Int64
	drawn    []string

	mu   sync.Mutex
	told map[string]time.Time
}

type line struct {
	to   io.Writer
	text string
}

func newConsole(opts Options, table func() []string) *console {
	c := &console{
		out: cmp.Or(opts.Out, io.Discard), err: cmp.Or(opts.Err, io.Discard), screen: opts.Screen, table: table,
		lines: make(chan line, maxQueued), done: make(chan struct{}), told: map[string]time.Time{},
	}
	go c.run()
	return c
}

func (c *console) showTable() { c.live.Store(c.screen != nil) }

func (c *console) print(to io.Writer, text string) {
	select {
	case c.lines <- line{to, display.Printable(text)}:
	default:
		c.dropped.Add(1)
	}
}

func (c *console) say(format string, args ...any) { c.print(c.out, fmt.Sprintf(format, args...)) }

// forwarding prints kubectl's lines, which scripts parse.
func (c *console) forwarding(e *localPort, remote string) {
	for _, l := range e.listeners {
		c.say("Forwarding from %v -> %s", addrOf(l), remote)
	}
}

// handling begins as kubectl's line does. The table says the same more briefly.
func (c *console) handling(port int, pod string) {
	if !c.live.Load() {
		c.say("Handling connection for %d on %s", port, pod)
	}
}

// problem prints a line, unless one of its kind was printed just now.
func (c *console) problem(kind, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for told, at := range c.told {
		if time.Since(at) > repeatAfter {
			delete(c.told, told)
		}
	}
	if _, recent := c.told[kind]; !recent {
		c.told[kind] = time.Now()
		c.print(c.err, fmt.Sprintf(format, args...))
	}
}

// close prints what is queued, unless nobody reads it. Nothing may print afterwards.
func (c *console) close() {
	close(c.lines)
	select {
	case <-c.done:
	case <-time.After(time.Second):
	}
}

func (c *console) run() {
	defer close(c.done)
	var redraw <-chan time.Time
	if c.screen != nil {
		redraw = time.Tick(redrawEvery)
	}
	for {
		select {
		case l, open := <-c.lines:
			if !open {
				return
			}
			c.draw(nil)
			if n := c.dropped.Swap(0); n > 0 {
				_, _ = fmt.Fprintf(c.err, "dropped %s that nobody was reading\n", display.Count(int(n), "line"))
			}
			_, _ = io.WriteString(l.to, l.text+"\n")
		case <-redraw:
			if c.live.Load() {
				c.draw(c.table)
			}
		}
	}
}

// draw replaces the table on the screen by a new one, or with nil by nothing.
func (c *console) draw(table func() []string) {
	if table == nil && c.drawn == nil {
		return
	}
	width, height, ok := c.screen()
	if !ok { // the shell has the terminal, and has written below the table
		c.drawn = nil
		return
	}
	var rows []string
	if table != nil {
		rows = fit(table(), width, height)
	}
	if slices.Equal(rows, c.drawn) {
		return
	}
	var b strings.Builder
	if len(c.drawn) > 0 {
		fmt.Fprintf(&b, "\r\x1b[%dA\x1b[J", len(c.drawn))
	}
	for _, row := range rows {
		b.WriteString(row + "\n")
	}
	_, _ = io.WriteString(c.out, b.String())
	c.drawn = rows
}

// fit cuts a table to the screen: one that wraps or scrolls cannot be erased.
func fit(rows []string, width, height int) []string {
	if room := max(height-2, 3); len(rows) > room {
		rows = append(rows[:room-1], fmt.Sprintf("and %d more", len(rows)-room+1))
	}
	for i, row := range rows {
		runes := []rune(display.Printable(row))
		rows[i] = string(runes[:min(len(runes), max(width-1, 1))])
	}
	return rows
}

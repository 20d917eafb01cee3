package forward

import (
	"os"

	"golang.org/x/term"
)

// Screen returns [Options.Screen] for standard output, or nil if a person is
// not watching it. A script that starts a forward in the background shares its
// terminal, but gives it no input.
func Screen() func() (width, height int, ok bool) {
	out := int(os.Stdout.Fd())
	if !term.IsTerminal(out) || !term.IsTerminal(int(os.Stdin.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return func() (width, height int, ok bool) {
		if width, height, _ = term.GetSize(out); width == 0 || height == 0 {
			width, height = 80, 24
		}
		return width, height, canDraw(os.Stdout)
	}
}

package forward

import (
	"os"

	"golang.org/x/sys/windows"
)

// canDraw asks the console to obey escape sequences.
func canDraw(terminal *os.File) bool {
	var mode uint32
	console := windows.Handle(terminal.Fd())
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}

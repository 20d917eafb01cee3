package process

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// The test binary is also the child.
func TestMain(m *testing.M) {
	switch os.Getenv("CHILD") {
	case "":
		os.Exit(m.Run())
	case "serve":
		fmt.Print("port=80")
		time.Sleep(50 * time.Millisecond)
		fmt.Println("80")
		time.Sleep(Patience)
	}
	os.Exit(3)
}

func startChild(t T, role string) *Process {
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("%v", err)
	}
	cmd := Command(t, self)
	cmd.Env = append(cmd.Env, "CHILD="+role)
	return StartCmd(t, cmd)
}

func TestChildEndsWithItsTest(t *testing.T) {
	var child *Process
	t.Run("owner", func(t *testing.T) {
		child = startChild(t, "serve")
		if port := child.WaitFor(`port=(\d+)`)[1]; port != "8080" {
			t.Errorf("matched %s in half a line", port)
		}
	})
	if !child.Exited() {
		t.Error("the child outlived its test")
	}
}

type failure struct {
	T
	text string
}

func (f *failure) Fatalf(format string, args ...any) {
	f.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestWaitingForADeadChildFails(t *testing.T) {
	f := &failure{T: t}
	var wg sync.WaitGroup
	wg.Go(func() { startChild(f, "exit").WaitFor("ready") })
	if wg.Wait(); !strings.Contains(f.text, "exit status 3") {
		t.Errorf("the failure was %q", f.text)
	}
}

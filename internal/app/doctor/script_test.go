package doctor_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"limpet.dev/limpet/internal/app/cli"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"limpet": func() { os.Exit(cli.Main()) }})
}

// TestStories runs each story in testdata. "status N ARGS" runs limpet and checks
// its exit status. $STICKY and $LOOSE are URLs of three pods.
func TestStories(t *testing.T) {
	var turn atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, err := r.Cookie("route")
		if err != nil {
			c = &http.Cookie{Name: "route", Value: "web-" + strconv.Itoa(int(turn.Add(1))%3)}
		}
		if w.Header().Set("X-Pod", c.Value); r.URL.Path == "/sticky" {
			http.SetCookie(w, c)
		}
	}))
	t.Cleanup(server.Close)

	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("STICKY", server.URL+"/sticky")
			env.Setenv("LOOSE", server.URL+"/loose")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				if exit, ok := ts.Exec(args[1], args[2:]...).(interface{ ExitCode() int }); ok {
					got = exit.ExitCode()
				}
				if strconv.Itoa(got) != args[0] {
					ts.Fatalf("exit status %d, want %s", got, args[0])
				}
			},
		},
	})
}

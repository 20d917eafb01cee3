package gateway

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

func secretFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "secret")
	process.Check(t, os.WriteFile(path, []byte(rand.Text()+rand.Text()), 0o600))
	return path
}

// serve starts a replica, and returns the address of --http.
func serve(t *testing.T, flags ...string) string {
	args := []string{"serve", "--http", "127.0.0.1:0", "--https", "off", "--admin", "off", "--control", "off", "--state-dir", t.TempDir()}
	return process.Start(t, process.Limpet(t), append(args, flags...)...).Listening("http")
}

// A browser keeps cookies by the rules of a real one.
type browser struct {
	jar    *cookiejar.Jar
	header http.Header
}

func newBrowser() *browser {
	jar, _ := cookiejar.New(nil)
	return &browser{jar, http.Header{}}
}

// get returns a response, with its body read.
func (b *browser) get(t *testing.T, replica, path string) *http.Response {
	t.Helper()
	client := http.Client{Jar: b.jar, Timeout: process.Patience}
	response, err := client.Do(&http.Request{URL: &url.URL{Scheme: "http", Host: replica, Path: path}, Header: b.header.Clone()})
	process.Check(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	process.Check(t, err)
	return response
}

func (b *browser) pod(t *testing.T, replica, path string) string {
	t.Helper()
	response := b.get(t, replica, path)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s", path, response.Status)
	}
	return response.Header.Get(echo.Header)
}

// awaitPod waits until new sessions go to the Service with that name.
func awaitPod(t *testing.T, replica, path, service string) {
	t.Helper()
	process.Eventually(t, path+" to lead to "+service, func() bool {
		return strings.HasPrefix(newBrowser().get(t, replica, path).Header.Get(echo.Header), service)
	})
}

type session struct {
	*browser
	path, home string
}

type sessions []session

// open starts n sessions, which must not all be on one pod: those would hold by luck.
func open(t *testing.T, replicas []string, path string, n int) (all sessions) {
	t.Helper()
	pods := map[string]bool{}
	for i := range n {
		s := session{browser: newBrowser(), path: path}
		s.home = s.pod(t, replicas[i%len(replicas)], path)
		all, pods[s.home] = append(all, s), true
	}
	if len(pods) < 2 {
		t.Fatalf("%d sessions went to %v alone", n, pods)
	}
	return all
}

func (all sessions) mustHold(t *testing.T, replicas []string) {
	t.Helper()
	for i, s := range all {
		for _, replica := range replicas {
			if pod := s.pod(t, replica, s.path); pod != s.home {
				t.Fatalf("session %d on %s moved from %s to %s", i, s.path, s.home, pod)
			}
		}
	}
}

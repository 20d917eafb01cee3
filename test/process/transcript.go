package process

import (
	"strings"
	"sync"
)

const (
	transcriptLimit = 16 << 20
	tailLines       = 30
)

// A transcript keeps a child's output. Past the limit it drops the older half.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text = append(t.text, p...); len(t.text) > transcriptLimit {
		t.text = append(t.text[:0], t.text[len(t.text)/2:]...)
	}
	return len(p), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

func (t *transcript) tail() string {
	lines := strings.Split(t.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}

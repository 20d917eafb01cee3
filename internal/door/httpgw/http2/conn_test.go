package http2_test

import (
	"bytes"
	"testing"

	frames "golang.org/x/net/http2"

	"limpet.dev/limpet/internal/door/httpgw/http2"
)

func TestOneStreamNeverHasAllOfTheWindow(t *testing.T) {
	for _, window := range []int{0, 64 << 10, 100 << 10, 1 << 20} {
		w := new(wire)
		http2.NewConn(w, http2.NewScratch(), window, nil)
		shared, own := uint32(1<<16-1), uint32(0)
		client := frames.NewFramer(nil, bytes.NewReader(w.out))
		for frame, err := client.ReadFrame(); err == nil; frame, err = client.ReadFrame() {
			switch f := frame.(type) {
			case *frames.SettingsFrame:
				own, _ = f.Value(frames.SettingInitialWindowSize)
			case *frames.WindowUpdateFrame:
				shared += f.Increment
			}
		}
		// A client may send that much before it has read the settings.
		if own < 1<<16-1 || shared < own+16<<10 {
			t.Errorf("with %d, a stream may send %d of %d", window, own, shared)
		}
	}
}

package replicas

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/gob"
	"errors"
	"io"

	"limpet.dev/limpet/affinity"
)

const (
	maxQuestion = 8 << 10
	// maxLine has room for partPins pins with the longest names.
	maxLine = 4 << 20
)

// A part is some pins of one pool. It travels as a line of base64, sealed.
type part struct {
	Pool string
	Pins []affinity.Pin
	// Frozen and Pods are what [affinity.Pool.Frozen] returns.
	Frozen bool
	Pods   []affinity.PodID
}

var errSecret = errors.New("it has another cookie secret; give every replica the same")

func (r *Replicas) write(w io.Writer, purpose string, p part) error {
	var plain bytes.Buffer
	if err := gob.NewEncoder(&plain).Encode(p); err != nil {
		return err
	}
	_, err := w.Write(append(base64.StdEncoding.AppendEncode(nil, r.keys.SealMessage(purpose, plain.Bytes())), '\n'))
	return err
}

// read decodes nothing that it has not authenticated.
func (r *Replicas) read(body io.Reader, purpose string, each func(part)) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxLine)
	for lines.Scan() && lines.Err() == nil {
		sealed, err := base64.StdEncoding.AppendDecode(nil, lines.Bytes())
		plain, ok := r.keys.OpenMessage(purpose, sealed)
		if err != nil || !ok {
			return errSecret
		}
		var p part
		if err := gob.NewDecoder(bytes.NewReader(plain)).Decode(&p); err != nil {
			return err
		}
		each(p)
	}
	return lines.Err()
}

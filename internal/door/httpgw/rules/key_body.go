package rules

// A key in a request's JSON body. The stage buffer brings the pieces.

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/coding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxKeyBody is how far into a body its key may end. Model APIs take requests of up to about 50 MB.
const maxKeyBody = 64 << 20

var (
	badEncoding     = &refusal{400, "bad-encoding", "the request body cannot be decompressed"}
	keyTooFar       = &refusal{413, "key-too-far", "the session key is not within the first 64 MiB of the request body"}
	unknownEncoding = &refusal{415, "unknown-encoding", "the request body has a Content-Encoding in which its session key cannot be read"}
)

// beginBodyKey decides whether the body is searched. It reports false if that is needed, and cannot be done.
func (x *Exchange) beginBodyKey() (ok bool) {
	// Clients that are not told otherwise call JSON plain text or, like curl, a form.
	if kind := mediaType(x.req.Head.Header); !mayBeJSON(kind) && kind != "application/x-www-form-urlencoded" {
		return true
	}
	paths := x.rule.bodyFields
	x.fields = slices.Grow(x.fields, len(paths))[:len(paths)]
	for i, path := range paths {
		x.fields[i].Reset(path)
	}
	if x.body.wantsKey = x.dependsOn(x.isUnread); x.body.wantsKey {
		codings, _ := x.req.FieldList("Content-Encoding")
		x.body.coding = coding.Parse(codings)
	}
	return x.body.coding != coding.Unknown
}

func mayBeJSON(mediaType string) bool {
	return strings.Contains(mediaType, "json") || mediaType == "text/plain" || mediaType == ""
}

// isUnread reports whether more of the body may give the source a value.
func (x *Exchange) isUnread(s *source) bool {
	for i := range s.parts {
		if x.isUnread(&s.parts[i]) {
			return true
		}
	}
	return s.Kind == snapshot.JSON && !x.fields[s.field].Done()
}

// searchBody takes a piece of the body, decompressed.
func (x *Exchange) searchBody(piece []byte) {
	s := &x.body
	within := piece[:max(min(int64(len(piece)), maxKeyBody-s.searched), 0)]
	s.searched += int64(len(piece))
	news, open := false, false
	for i := range x.fields {
		if f := &x.fields[i]; !f.Done() {
			done := f.Feed(within)
			news, open = news || done, open || !done
		}
	}
	if news {
		s.wantsKey = open && x.dependsOn(x.isUnread)
	}
}

// searchCompressed blocks, since a small body can be much work.
func (x *Exchange) searchCompressed(ctx context.Context, kept io.ReaderAt) Step {
	turns := x.router.rules.decoders.requests
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return x.refuse(clientLeft, nil)
	}
	s := &x.body
	err := s.coding.Decode(bufio.NewReader(io.NewSectionReader(kept, 0, min(s.sent, maxKeyBody))), func(piece []byte) bool {
		x.searchBody(piece)
		return !s.wantsKey || s.searched > maxKeyBody || ctx.Err() != nil
	})
	switch _, ofDisk := errors.AsType[*fs.PathError](err); {
	case ctx.Err() != nil:
		return x.refuse(clientLeft, nil)
	case ofDisk:
		return x.refuse(noBufferRoom, err)
	case err != nil && s.sent <= maxKeyBody:
		return x.refuse(badEncoding, err)
	}
	return x.endBodyKey()
}

// endBodyKey refuses a request whose key may be in what was not searched: any pod could be the wrong one.
func (x *Exchange) endBodyKey() Step {
	if s := &x.body; s.wantsKey && max(s.sent, s.searched) > maxKeyBody {
		return x.refuse(keyTooFar, nil)
	}
	return next
}

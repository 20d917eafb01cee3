package snapshot

import (
	"strings"

	"limpet.dev/limpet/affinity"
)

// A PodSelector finds the one pod that a request names: Prefix, then a name or
// an ordinal, then Suffix.
type PodSelector struct {
	From           PodFrom
	Prefix, Suffix string
	// Ordinal is set for {ordinal}, and not for {pod}.
	Ordinal bool
}

// PodFrom says where a request names its pod.
type PodFrom uint8

const (
	// PodFixed is a Pod backend: Prefix is the pod's name.
	PodFixed PodFrom = iota
	// PodFromHost matches the whole lower-case host, or the SNI name.
	PodFromHost
	// PodFromPath matches the start of the path, up to a slash or its end.
	PodFromPath
)

// Find returns the member that the host or path names, or nil, and what is left
// of the path: for [PodFromPath] that is empty or starts with a slash.
func (s *PodSelector) Find(pool *affinity.Pool, host, path string) (m *affinity.Member, rest string) {
	label, rest, ok := s.Prefix, path, true
	switch s.From {
	case PodFromHost:
		if label, ok = strings.CutPrefix(host, s.Prefix); ok {
			label, ok = strings.CutSuffix(label, s.Suffix)
		}
	case PodFromPath:
		label, rest, ok = s.cutPath(path)
	case PodFixed:
	}
	switch {
	case !ok:
		return nil, path
	case s.Ordinal:
		return pool.ByOrdinal(label), rest
	default:
		return pool.ByLabel(label), rest
	}
}

func (s *PodSelector) cutPath(path string) (label, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, s.Prefix)
	if !ok {
		return "", "", false
	}
	inSegment := s.Suffix[:segmentEnd(s.Suffix)]
	label, ok = strings.CutSuffix(path[:segmentEnd(path)], inSegment)
	if !ok {
		return "", "", false
	}
	rest, ok = strings.CutPrefix(path[len(label):], s.Suffix)
	return label, rest, ok && (rest == "" || rest[0] == '/')
}

func segmentEnd(s string) int {
	if i := strings.IndexByte(s, '/'); i >= 0 {
		return i
	}
	return len(s)
}

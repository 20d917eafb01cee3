package native

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxSources = 8
	maxJoined  = 4
	// maxPattern bounds a field or a text, which is compared with bodies.
	maxPattern = 256
)

var plainSources = map[string]snapshot.SourceKind{
	"client-ip": snapshot.ClientIP, "cookie": snapshot.IssuedCookie, "host": snapshot.HostName,
}

// namedSources has the sources that are written word:name, each with an example of a name and its check.
var namedSources = map[string]struct {
	kind    snapshot.SourceKind
	example string
	check   func(word, name string) *dialect.Problem
}{
	"cookie":       {snapshot.AppCookie, "NAME", checkToken},
	"header":       {snapshot.Header, "NAME", checkToken},
	"query":        {snapshot.Query, "NAME", checkParameter},
	"path":         {snapshot.Path, "/rooms/{key}", checkKeyPath},
	"jwt":          {snapshot.JWT, "CLAIM", checkField},
	"json":         {snapshot.JSON, "FIELD", checkField},
	"learn-header": {snapshot.LearnHeader, "NAME", checkToken},
	"learn-cookie": {snapshot.LearnCookie, "NAME", checkToken},
	"learn-json":   {snapshot.LearnJSON, "FIELD", checkField},
	"learn-text":   {snapshot.LearnText, "id={key}", checkKeyText},
}

// ParseSources reads the value of the annotation affinity.
func ParseSources(text string) ([]snapshot.Source, *dialect.Problem) {
	if text == "none" {
		return nil, nil
	}
	items := strings.Split(strings.TrimSuffix(text, ","), ",")
	if len(items) > maxSources {
		return nil, dialect.Bad(fmt.Sprintf("there are %d sources", len(items)), fmt.Sprintf("name at most %d", maxSources))
	}
	var sources []snapshot.Source
	for _, item := range items {
		item = strings.TrimSpace(item)
		if preset, ok := presets[item]; ok {
			for _, source := range preset {
				source.Preset = item
				sources = append(sources, source)
			}
			continue
		}
		source, p := parseJoined(item)
		if p != nil {
			return nil, p
		}
		sources = append(sources, source)
	}
	return sources, nil
}

var startsWithWord = regexp.MustCompile(`^[a-z-]+\s*:`)

// startsSource reports whether a plus sign before the text joins two sources. Any other is part of a name.
func startsSource(text string) bool {
	text = strings.TrimSpace(text)
	_, plain := plainSources[text]
	return plain || presets[text] != nil || startsWithWord.MatchString(text)
}

func parseJoined(item string) (joined snapshot.Source, p *dialect.Problem) {
	var parts []string
	for i, piece := range strings.Split(item, "+") {
		if i == 0 || startsSource(piece) {
			parts = append(parts, piece)
		} else {
			parts[len(parts)-1] += "+" + piece
		}
	}
	if len(parts) == 1 {
		return parseSource(item)
	}
	if len(parts) > maxJoined {
		return joined, dialect.Bad(fmt.Sprintf("%d sources are joined by +", len(parts)), fmt.Sprintf("join at most %d", maxJoined))
	}
	for i, part := range slices.Backward(parts) {
		part = strings.TrimSpace(part)
		source, p := parseSource(part)
		switch {
		case presets[part] != nil || p == nil && (source.Learns() || source.Kind == snapshot.IssuedCookie):
			return joined, dialect.Bad(fmt.Sprintf("%.60q cannot be joined by +", part), "join only values that the client names, or list the sources with commas")
		case p != nil:
			return joined, p
		case i == len(parts)-1:
			joined = source
		default:
			joined = snapshot.Source{Kind: snapshot.Joined, Pair: &[2]snapshot.Source{source, joined}}
		}
	}
	return joined, nil
}

func parseSource(item string) (snapshot.Source, *dialect.Problem) {
	if kind, ok := plainSources[item]; ok {
		return snapshot.Source{Kind: kind}, nil
	}
	word, name, named := strings.Cut(item, ":")
	word, name = strings.TrimSpace(word), strings.TrimSpace(name)
	row, known := namedSources[word]
	switch {
	case item == "none":
		return snapshot.Source{}, dialect.Bad("none stands beside other sources", "write it alone, or leave it out")
	case !known:
		return snapshot.Source{}, unknownSource(word, name, named)
	case name == "":
		return snapshot.Source{}, dialect.Bad(fmt.Sprintf("%.60q has no name", item), "write "+word+":"+row.example)
	case row.kind == snapshot.Path:
		name = strings.TrimSuffix(name, "/")
	}
	return snapshot.Source{Kind: row.kind, Name: name}, row.check(word, name)
}

func unknownSource(word, name string, named bool) *dialect.Problem {
	words := slices.AppendSeq(slices.AppendSeq([]string{"none"}, maps.Keys(plainSources)), maps.Keys(presets))
	for each := range namedSources {
		words = append(words, each+":NAME")
	}
	slices.Sort(words)
	if !named {
		return dialect.UnknownWord(word, words)
	}
	p := dialect.UnknownWord(word+":NAME", words)
	nearest := dialect.Typo(word+":NAME", words)
	if start, takesName := strings.CutSuffix(nearest, "NAME"); takesName {
		p.Fix = fmt.Sprintf(`the nearest is "%s%.60s"`, start, name)
	}
	return p
}

func checkToken(word, name string) *dialect.Problem {
	if httpguts.ValidHeaderFieldName(name) {
		return nil
	}
	return dialect.Bad(fmt.Sprintf("%.60q is not a valid name for a %s", name, strings.TrimPrefix(word, "learn-")), "use letters, digits, - and _")
}

func checkParameter(word, name string) *dialect.Problem {
	if !strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c == '&' || c == '=' }) {
		return nil
	}
	return checkToken(word, name)
}

func checkKeyPath(_, pattern string) *dialect.Problem {
	whole := pattern
	if start, ok := strings.CutSuffix(pattern, "/{key...}"); ok {
		whole = start + "/{key}"
	}
	segments := strings.Split(whole, "/")
	if slices.Index(segments, "{key}") < 1 || segments[0] != "" || slices.Contains(segments[1:], "") ||
		strings.ContainsAny(strings.Replace(whole, "{key}", "", 1), "{}?# ") {
		return dialect.Bad(
			fmt.Sprintf("%.60q is not a path with {key} as one whole segment, or {key...} as its last", pattern),
			"write one such as path:/rooms/{key} or path:/docs/{key...}; * stands for any segment",
		)
	}
	return nil
}

func checkField(word, field string) *dialect.Problem {
	names := snapshot.FieldNames(field)
	switch {
	case len(field) > maxPattern:
		return dialect.Bad(fmt.Sprintf("the field after %s: has %d bytes", word, len(field)), fmt.Sprintf("name one of at most %d", maxPattern))
	case names[0] == "$" || slices.Contains(names, "") || strings.ContainsAny(field, "[]*"):
		return dialect.Bad(
			fmt.Sprintf("%.60q is not a field", field),
			"write names with dots between them, such as "+word+`:metadata.user or `+word+`:items.0.id; \. is a dot within a name`,
		)
	}
	return nil
}

func checkKeyText(_, text string) *dialect.Problem {
	before, after, found := strings.Cut(text, "{key}")
	if !found || before == "" || strings.Contains(after, "{key}") || len(text) > maxPattern {
		return dialect.Bad(
			fmt.Sprintf("%.60q is not a text of up to %d bytes with one {key} after its start", text, maxPattern),
			`write one such as learn-text:sessionId={key} or learn-text:<id>{key}</id>`,
		)
	}
	return nil
}

package compile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// Limpet's own annotations.
const (
	AnnotationPrefix = "limpet.dev/"

	AnnotationAffinity      = AnnotationPrefix + "affinity"
	AnnotationTimeout       = AnnotationPrefix + "affinity-timeout"
	AnnotationCookie        = AnnotationPrefix + "cookie"
	AnnotationOnFailure     = AnnotationPrefix + "on-failure"
	AnnotationPlacement     = AnnotationPrefix + "placement"
	AnnotationMaxSessions   = AnnotationPrefix + "max-sessions"
	AnnotationListen        = AnnotationPrefix + "listen"
	AnnotationProxyProtocol = AnnotationPrefix + "proxy-protocol"
	AnnotationPodHost       = AnnotationPrefix + "pod-host"
	AnnotationPodPath       = AnnotationPrefix + "pod-path"
	AnnotationPassthrough   = AnnotationPrefix + "tls-passthrough"
	AnnotationTLSRedirect   = AnnotationPrefix + "tls-redirect"
	AnnotationAuthCA        = AnnotationPrefix + "auth-url-ca"
	AnnotationAuthVerify    = AnnotationPrefix + "auth-url-verify"
	AnnotationDrain         = AnnotationPrefix + "drain"
)

// maxAnnotation bounds the value of each of them.
const maxAnnotation = 4096

// Annotations maps each of Limpet's annotations to the kinds that take it.
func Annotations() map[string][]string { return maps.Clone(annotationKinds) }

var annotationKinds = func() map[string][]string {
	service, ingress := []string{string(objects.Service)}, []string{string(objects.Ingress)}
	both := slices.Concat(service, ingress)
	return map[string][]string{
		AnnotationAffinity: both, AnnotationTimeout: both, AnnotationOnFailure: both,
		AnnotationCookie:        slices.Concat(both, []string{string(objects.HTTPRoute), string(objects.GRPCRoute)}),
		AnnotationProxyProtocol: both,
		AnnotationPlacement:     service, AnnotationMaxSessions: service, AnnotationListen: service,
		AnnotationPodHost: ingress, AnnotationPodPath: ingress, AnnotationPassthrough: ingress, AnnotationTLSRedirect: ingress,
		AnnotationKeepHeaders: ingress, AnnotationAuthCA: ingress, AnnotationAuthVerify: ingress,
		AnnotationDrain: {string(objects.Pod)}, gatewayapi.AnnotationSharedAddress: {string(objects.Gateway)},
	}
}()

// notes are the annotations of one object.
type notes struct {
	object finding.Ref
	values map[string]string
}

func (n notes) has(name string) bool {
	_, ok := n.values[name]
	return ok
}

func (n notes) field(name string) field { return annotationField(n.object, name) }

// annotation parses one annotation. A bad value is reported, and counts as absent.
func annotation[T any](r *reporter, n notes, name string, parse func(string) (T, *problem)) (value T, ok bool) {
	text, ok := n.values[name]
	if !ok {
		return value, false
	}
	if len(text) > maxAnnotation {
		r.fail(CodeBadValue, n.field(name), fmt.Sprintf("the value has %d bytes", len(text)),
			fmt.Sprintf("keep it within %d", maxAnnotation))
		return value, false
	}
	parsed, p := parse(strings.TrimSpace(text))
	if p != nil {
		r.badValue(n.field(name), p)
		return value, false
	}
	return parsed, true
}

// checkNames reports annotations that look like Limpet's but have no effect where they are.
func (r *reporter) checkNames(n notes) {
	const start, slip = "limpet", len(".dev")
	var unknown []string
	for name := range n.values {
		kinds, known := annotationKinds[name]
		switch {
		case known && !slices.Contains(kinds, n.object.Kind):
			r.fail(CodeMisplacedAnnotation, n.field(name), "this annotation has no effect on the kind "+n.object.Kind,
				"move it to the "+strings.Join(kinds, " or the "))
		case known || len(name) < len(start) || !strings.EqualFold(name[:len(start)], start):
		case strings.HasPrefix(name, AnnotationPrefix):
			unknown = append(unknown, name)
		default:
			if _, edits := finding.Within(name, annotationNames, slip); edits <= slip {
				unknown = append(unknown, name)
			}
		}
	}
	slices.Sort(unknown)
	for _, name := range unknown[:min(len(unknown), finding.MaxOfAKind+1)] {
		r.unknownAnnotation(n, name, "", annotationNames, "Limpet")
	}
}

var (
	annotationNames = slices.Sorted(maps.Keys(annotationKinds))
	nginxNames      = slices.Sorted(maps.Keys(nginxAnnotations))
)

// unknownAnnotation reports a key that is none of a controller's, which are the valid names
// after a prefix, and returns the nearest name. Once the object has more of them than are shown
// it reports none, and looks only for a name within two edits, which is cheap.
func (r *reporter) unknownAnnotation(n notes, key, prefix string, valid []string, controller string) (nearest string, edits int) {
	name := strings.TrimPrefix(key, prefix)
	if r.unknown[n.object] > finding.MaxOfAKind {
		return finding.Within(name, valid, 2)
	}
	if r.unknown == nil {
		r.unknown = map[finding.Ref]int{}
	}
	r.unknown[n.object]++
	nearest, edits = finding.Nearest(name, valid)
	r.failWith(CodeUnknownAnnotation, n.field(key), misspelt(controller+" has no such annotation", prefix+nearest))
	return nearest, edits
}

// oneOf returns a parser for a fixed set of words.
func oneOf[T any](words map[string]T) func(string) (T, *problem) {
	return func(text string) (T, *problem) {
		value, ok := words[text]
		if !ok {
			return value, unknownWord(text, slices.Sorted(maps.Keys(words)))
		}
		return value, nil
	}
}

func unknownWord(text string, valid []string) *problem {
	nearest, _ := finding.Nearest(text, valid)
	return badValue(
		fmt.Sprintf("%.60q is not one of %s", text, strings.Join(valid, ", ")),
		fmt.Sprintf("the nearest is %q", nearest),
	)
}

var parseSwitch = oneOf(map[string]bool{"true": true, "false": false})

// parseDuration reads a positive duration, as 90s or 3h or in bare seconds.
func parseDuration(text string, limit time.Duration) (time.Duration, *problem) {
	d, err := time.ParseDuration(text)
	if seconds, intErr := strconv.ParseUint(text, 10, 32); intErr == nil {
		d, err = time.Duration(seconds)*time.Second, nil
	}
	if err != nil || d <= 0 || d > limit {
		return 0, badValue(
			fmt.Sprintf("%.60q is not a duration above zero and up to %s", text, limit),
			"write one such as 30s or 3h, or a number of seconds",
		)
	}
	return d, nil
}

// splitList splits at commas, and drops white space and empty elements.
func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func parseRegex(text string) (*regexp.Regexp, *problem) {
	re, err := regexp.Compile(text)
	if err != nil {
		return nil, badValue(fmt.Sprintf("%.200s", err), "write it in RE2 syntax, which has no lookaround or backreferences")
	}
	return re, nil
}

// checked turns a check into a parser.
func checked(check func(string) *problem) func(string) (string, *problem) {
	return func(text string) (string, *problem) { return text, check(text) }
}

func wholeNumber(least, most int64) func(string) (int64, *problem) {
	return func(text string) (int64, *problem) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return 0, badValue(fmt.Sprintf("%.60q is not a whole number from %d to %d", text, least, most), "write one, without a unit")
		}
		return n, nil
	}
}

package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A context is a set of the kinds of block.
type context uint8

const (
	inServer   context = 1 << iota
	inRoute            // a configuration-snippet
	inLocation         // of a server snippet
	inServerIf
	inLocationIf // in a route or a location

	inBlocks    = inServer | inRoute | inLocation
	withHeaders = inBlocks | inLocationIf
	anywhere    = withHeaders | inServerIf
)

// A block is what the directives of one level ask for, before it inherits any.
type block struct {
	context    context
	statements []snapshot.Statement
	// branches are the blocks of the ifs that may edit headers, by their statement's index.
	branches map[int]*block

	input, toPod, hidden, more, added, expires []*snapshot.HeaderEdit
	// hasAdded counts an add_header that adds nothing: it still keeps the outer ones out.
	hasAdded          bool
	contentType, host string
	replace           snapshot.Replacements
	access            []accessRule
	locations         []location
}

// A snippet is one annotation, compiled.
type snippet struct {
	block
	owner *reader
	text  string
	// locals are the variables that it may read besides nginx's, and uses those that it does read.
	locals, uses map[string]bool
	// forHost is a server snippet's script, if it needs one.
	forHost *snapshot.Script
	// lists are its own access rules.
	lists *addressLists
	// answers says that it has a return or a rewrite, and decides that it has those or a location.
	answers, decides bool
	// restricts says that it has a deny, and readsAddress that an access rule has a range.
	restricts, readsAddress bool
	// grpc and verifies say how its Ingress speaks to pods.
	grpc, verifies bool
	// These count towards its limits.
	ifs, edits, patternSize int
	// ignored are the directives that have no effect.
	ignored  []string
	problems []*dialect.Problem
}

// A directiveReader adds a directive to its block. The cause of its problem follows the directive's name.
type directiveReader struct {
	contexts    context
	least, most int // arguments
	read        func(s *snippet, b *block, d *directive) *dialect.Problem
}

const many = maxSnippetBytes

func readerOf(name string) (directiveReader, bool) {
	switch name {
	case "set":
		return directiveReader{anywhere, 2, 2, (*snippet).readSet}, true
	case "if":
		return directiveReader{inBlocks, 1, 5, (*snippet).readIf}, true
	case "return":
		return directiveReader{anywhere, 1, 2, (*snippet).readReturn}, true
	case "rewrite":
		return directiveReader{anywhere, 2, 3, (*snippet).readRewrite}, true
	case "break":
		return directiveReader{anywhere, 0, 0, (*snippet).readBreak}, true
	case "location":
		return directiveReader{inServer, 1, 2, (*snippet).readLocation}, true
	case "allow", "deny":
		return directiveReader{inBlocks, 1, 1, (*snippet).readAccess}, true
	case "add_header":
		return directiveReader{withHeaders, 2, 3, (*snippet).readAddHeader}, true
	case "more_set_headers", "more_clear_headers", "more_set_input_headers", "more_clear_input_headers":
		return directiveReader{withHeaders, 1, many, (*snippet).readMoreHeaders}, true
	case "expires":
		return directiveReader{withHeaders, 1, 1, (*snippet).readExpires}, true
	case "proxy_set_header", "grpc_set_header":
		return directiveReader{inBlocks, 2, 2, (*snippet).readSetHeader}, true
	case "proxy_hide_header", "grpc_hide_header":
		return directiveReader{inBlocks, 1, 1, (*snippet).readHideHeader}, true
	case "default_type":
		return directiveReader{inBlocks, 1, 1, (*snippet).readDefaultType}, true
	case "proxy_cookie_flags":
		return directiveReader{inBlocks, 1, 4, (*snippet).readCookieFlags}, true
	case "proxy_redirect", "proxy_cookie_path", "proxy_cookie_domain":
		return directiveReader{inBlocks, 1, 2, (*snippet).readReplacement}, true
	}
	return directiveReader{}, false
}

// tuning has the directives that change neither who gets an answer nor what it says.
// A name that ends in * stands for all that start with it.
var tuning = strings.Fields(`
	access_log error_log log_not_found log_subrequest rewrite_log uninitialized_variable_warn server_tokens
	gzip* brotli* charset etag chunked_transfer_encoding sendfile* tcp_nodelay tcp_nopush keepalive_* lingering_* send_timeout reset_timedout_connection
	client_body_buffer_size client_body_timeout client_header_buffer_size client_header_timeout client_max_body_size large_client_header_buffers
	http2_* underscores_in_headers ignore_invalid_headers port_in_redirect absolute_redirect server_name_in_redirect resolver resolver_timeout
	proxy_cache* proxy_no_cache proxy_buffer* proxy_busy_buffers_size proxy_max_temp_file_size proxy_temp_file_write_size proxy_request_buffering
	proxy_connect_timeout proxy_read_timeout proxy_send_timeout proxy_socket_keepalive proxy_http_version proxy_next_upstream* proxy_ignore_client_abort
	proxy_ignore_headers proxy_pass_header proxy_headers_hash_* proxy_force_ranges proxy_ssl_session_reuse
	grpc_buffer_size grpc_connect_timeout grpc_read_timeout grpc_send_timeout grpc_socket_keepalive grpc_next_upstream*
	ssl_session_* ssl_buffer_size ssl_stapling* opentracing* opentelemetry*`)

func (s *snippet) onlyTunes(b *block, name string) bool {
	if name == "proxy_ssl_name" || name == "proxy_ssl_server_name" { // which name is verified is no tuning
		return b.context == inRoute && !s.verifies
	}
	return slices.ContainsFunc(tuning, func(t string) bool {
		start, isPrefix := strings.CutSuffix(t, "*")
		return name == t || isPrefix && strings.HasPrefix(name, start)
	})
}

var errUnknownDirective = dialect.Bad("is not a directive that Limpet can enforce, and it may restrict access",
	"enforce it elsewhere, or use other annotations for it; then remove it")

// compile fills in a snippet whose locals are those of the outer block. What it cannot enforce is in problems.
func (s *snippet) compile() {
	directives, p := parseDirectives(s.text)
	if p != nil {
		s.problems = append(s.problems, p)
	}
	s.uses = map[string]bool{}
	s.declare(directives)
	s.read(&s.block, directives)
}

func (s *snippet) read(b *block, directives []directive) {
	for i := range directives {
		d := &directives[i]
		var p *dialect.Problem
		switch r, known := readerOf(d.name); {
		case !known && s.onlyTunes(b, d.name):
			s.ignore(d, "")
		case !known:
			p = errUnknownDirective
		case r.contexts&b.context == 0:
			p = dialect.Bad("cannot stand in this block", "move it out; a location belongs at the top of a server-snippet")
		case len(d.args) < r.least || len(d.args) > r.most || d.hasBlock != (d.name == "if" || d.name == "location"):
			p = dialect.Bad("has a form that Limpet does not know", "check its arguments, and that the line before it ends with ;")
		default:
			p = r.read(s, b, d)
		}
		if p != nil {
			s.problems = append(s.problems, d.problem(p))
		}
	}
}

// ignore notes that a directive, or the named part of it, has no effect.
func (s *snippet) ignore(d *directive, part string) {
	s.ignored = append(s.ignored, fmt.Sprintf("%.40s (line %d)", cmp.Or(part, d.name), d.line))
}

// about makes the problem of an argument one of its directive.
func about(p *dialect.Problem) *dialect.Problem {
	if p == nil {
		return nil
	}
	return &dialect.Problem{Cause: "cannot be used: " + p.Cause, Fix: p.Fix, Facts: p.Facts}
}

// script returns the statements and headers of a block that stands in outer, which may be empty.
func (b *block) script(outer *block) *snapshot.Script {
	whole := b.within(outer)
	script := &snapshot.Script{Statements: slices.Clone(b.statements), Headers: whole.headers()}
	for i, branch := range b.branches {
		// As in nginx, the last if that holds has the say, even one that edits nothing.
		script.Statements[i].Headers = &script.Headers
		if branch.hasAdded || len(branch.input)+len(branch.more)+len(branch.expires) > 0 {
			script.Statements[i].Headers = new(branch.within(whole).headers())
		}
	}
	return script
}

// within applies nginx's inheritance: the edits of headers-more add up, and each other kind replaces the outer block's.
func (b *block) within(outer *block) *block {
	whole := *b
	whole.input, whole.more = slices.Concat(outer.input, b.input), slices.Concat(outer.more, b.more)
	whole.contentType = cmp.Or(b.contentType, outer.contentType)
	if !b.hasAdded {
		whole.added = outer.added
	}
	if b.expires == nil {
		whole.expires = outer.expires
	}
	if b.hidden == nil {
		whole.hidden = outer.hidden
	}
	whole.toPod = slices.Concat(outer.toPod, b.toPod) // a server's own are never read
	return &whole
}

func (b *block) headers() snapshot.ScriptHeaders {
	return snapshot.ScriptHeaders{
		Input: b.input, ToPod: b.toPod, FromPod: b.hidden, Response: slices.Concat(b.more, b.expires, b.added), ContentType: b.contentType,
	}
}

package files

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"limpet.dev/limpet/internal/model/finding"
)

var newline = []byte("\n")

// text returns data as UTF-8 with Unix line ends and no byte order marks.
func (d *decoder) text(data []byte) ([]byte, bool) {
	const split = "split it into several files"
	if len(data) > maxFileSize {
		d.report(finding.Error, CodeTooLarge, 0, "", fmt.Sprintf("the file is larger than %d MiB", maxFileSize>>20), split)
		return nil, false
	}
	// This never fails: it replaces what it cannot read as UTF-16, and leaves other text as it is.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	// Files that were joined with cat have a mark at the start of each.
	for _, lineEnd := range []string{"\r\n", "\r", "\n\ufeff"} {
		if bytes.Contains(data, []byte(lineEnd)) {
			data = bytes.ReplaceAll(data, []byte(lineEnd), newline)
		}
	}

	line := 0
	for text := range bytes.Lines(data) {
		if line++; !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			d.report(finding.Error, CodeSyntax, line, "", "the text is neither UTF-8 nor UTF-16 with a byte order mark", "save the file as UTF-8")
			return nil, false
		}
	}
	if countValues(data) > maxValues {
		d.report(finding.Error, CodeTooLarge, 0, "", fmt.Sprintf("the file has more than %d values", maxValues), split)
		return nil, false
	}
	return data, true
}

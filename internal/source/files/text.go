package files

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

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
	if order, ok := utf16Order(data); ok {
		// This decoder never fails: it replaces what it cannot read.
		data, _ = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// Files that were joined with cat have a mark at the start of each.
	for _, lineEnd := range []string{"\r\n", "\r", "\n\ufeff"} {
		if bytes.Contains(data, []byte(lineEnd)) {
			data = bytes.ReplaceAll(data, []byte(lineEnd), newline)
		}
	}

	line := 0
	for text := range bytes.Lines(data) {
		if line++; !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			d.report(finding.Error, CodeSyntax, line, "", "the text is neither UTF-8 nor UTF-16", "save the file as UTF-8")
			return nil, false
		}
	}
	if countValues(data) > maxValues {
		d.report(finding.Error, CodeTooLarge, 0, "", fmt.Sprintf("the file has more than %d values", maxValues), split)
		return nil, false
	}
	return data, true
}

// utf16Order recognises UTF-16 by its byte order mark or, as YAML does, by the
// zero half of a first character that is ASCII.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	if len(data) < 2 {
		return unicode.BigEndian, false
	}
	a, b := data[0], data[1]
	if a == 0xff && b == 0xfe || a != 0 && b == 0 {
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, a == 0xfe && b == 0xff || a == 0 && b != 0
}

package printable

import (
	"encoding/json"
	"strings"
	"testing"
)

var examples = []struct {
	text              string
	printable         bool
	escaped, replaced string
}{
	{"", true, "", ""},
	{`nœud 17 \ 😀`, true, `nœud 17 \ 😀`, `nœud 17 \ 😀`},
	{"a\x1b[2J\n\t\x7f", false, `a\u001b[2J\u000a\u0009\u007f`, "a?[2J???"},
	{"\u009b\u00a0\u202e", false, `\u009b\u00a0\u202e`, "???"},
	{"\U000e0001", false, `\udb40\udc01`, "?"},
	{"\uFFFD", true, "\uFFFD", "?"},
	{"a\xff\xe2\x82", false, "a\uFFFD\uFFFD\uFFFD", "a???"},
}

func TestExamples(t *testing.T) {
	for _, e := range examples {
		if got := Is(e.text); got != e.printable {
			t.Errorf("Is(%q) = %v", e.text, got)
		}
		if got := Escape(e.text); got != e.escaped {
			t.Errorf("Escape(%q) = %q, want %q", e.text, got, e.escaped)
		}
		if got := Replace(e.text); got != e.replaced {
			t.Errorf("Replace(%q) = %q, want %q", e.text, got, e.replaced)
		}
	}
}

func FuzzResultsArePrintable(f *testing.F) {
	for _, e := range examples {
		f.Add(e.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped, replaced := Escape(text), Replace(text)
		if !Is(escaped) || !Is(replaced) || len(replaced) > len(text) {
			t.Errorf("%q became %q and %q", text, escaped, replaced)
		}
		if strings.ContainsAny(text, `"\`) {
			return // JSON needs these escaped too
		}
		var decoded string
		if err := json.Unmarshal([]byte(`"`+escaped+`"`), &decoded); err != nil || decoded != string([]rune(text)) {
			t.Errorf("%q reads back from JSON as %q: %v", text, decoded, err)
		}
	})
}

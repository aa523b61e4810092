package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"eoib/internal/admin"
	"eoib/internal/printable"
)

// maxErrorLen is the most characters of an error, which may quote a huge value.
const maxErrorLen = 1000

// terminal is where commands write. It escapes all text, since names come
// from the network.
type terminal struct {
	role           string
	stdout, stderr io.Writer
}

func (t *terminal) complain(err error) {
	text := []rune(err.Error())
	if len(text) > maxErrorLen {
		text = []rune(string(text[:maxErrorLen/2]) + "..." + string(text[len(text)-maxErrorLen/2:]))
	}
	fmt.Fprintf(t.stderr, "%s: %s\n", t.role, printable.Escape(string(text)))
}

// complainOrGiveUp is complain for a daemon, which must exit even if its standard
// error is a full pipe. The write that it gives up on ends with the process.
func (t *terminal) complainOrGiveUp(err error) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		t.complain(err)
	}()
	select {
	case <-written:
	case <-time.After(time.Second):
	}
}

func (t *terminal) println(lines ...string) error {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(printable.Escape(line) + "\n")
	}
	_, err := io.WriteString(t.stdout, b.String())
	return err
}

func printJSON[T any](t *terminal, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return t.println(strings.Split(string(text), "\n")...)
}

// aligned lays rows out in columns.
func aligned(rows [][]string) []string {
	var b strings.Builder
	columns := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable.Escape(cell)
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a Builder takes every write
	return strings.Split(strings.TrimSuffix(b.String(), "\n"), "\n")
}

// age writes a time as its two largest units.
func age(s admin.Seconds) string {
	const day = 24 * time.Hour
	switch d := time.Duration(s * admin.Seconds(time.Second)); {
	case d < time.Second:
		return fmt.Sprintf("%dms", d/time.Millisecond)
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
	}
}

// scaled writes a quantity with an SI prefix.
func scaled(n float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T", "P", "E"}
	for ; n >= 999.5 && len(prefixes) > 1; n /= 1000 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.3g %s%s", n, prefixes[0], unit)
}

func counted[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

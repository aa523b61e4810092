// Package display lays a daemon's reports out as lines of text for people. It does
// no I/O. Whoever prints a line must escape it, since names come from the network.
package display

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"eoib/ib"
	"eoib/internal/admin"
	"eoib/internal/printable"
)

// Columns aligns the cells of rows. It escapes them first, so that a tab or a line
// break in one cannot shift the others.
func Columns(rows [][]string) []string {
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

// Count writes a number with its noun, such as "1 frame" or "2 frames".
func Count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Address gives the GID only where there is no LID, as on RoCE.
func Address(lid ib.LID, gid ib.GID) string {
	if lid == 0 {
		return "GID " + gid.String()
	}
	return fmt.Sprint("LID ", lid)
}

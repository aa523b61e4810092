package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// table is rows of cells, to be written as aligned Markdown.
type table struct{ rows [][]string }

func newTable(headings ...string) *table {
	return &table{[][]string{headings, slices.Repeat([]string{"---"}, len(headings))}}
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) write(w io.Writer) error {
	aligned := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, cells := range t.rows {
		fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(cells, "\t| "))
	}
	return aligned.Flush()
}

// print shows a lab's results, under a line that names the fabric and the run's settings.
func (t *table) print(settings string) error {
	fmt.Printf("\nOn the simulated fabric; %s.\n\n", settings)
	return t.write(os.Stdout)
}

func seconds(s float64) string { return fmt.Sprintf("%.3f s", s) }

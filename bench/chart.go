package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"maps"
	"slices"
	"strings"
)

// chart draws the headline work as bars, the fastest first.
func (r *results) chart() ([]byte, error) {
	const width, left, top, pitch, barsWidth = 720, 230, 58, 30, 410
	row := r.row(headline)
	if row == nil {
		return nil, fmt.Errorf("the chart needs the work %q", headline)
	}
	titles := map[string]string{}
	for _, c := range contenders(nil) {
		titles[c.name] = c.title
	}
	names := slices.SortedFunc(maps.Keys(row.Cells), func(a, b string) int { return cmp.Compare(row.Cells[b].Median, row.Cells[a].Median) })
	var svg bytes.Buffer
	text := func(x, y int, attributes, content string) {
		fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, top+pitch*len(names)+10)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	text(12, 22, `font-weight="bold" font-size="15"`, fmt.Sprintf("%s (%s)", row.Name, row.Unit))
	text(12, 42, `fill="#555" font-size="12"`, fmt.Sprintf("On %s; %s", r.Fabric, r.Machine))
	for i, name := range names {
		y, length, colour := top+i*pitch, int(barsWidth*row.Cells[name].Median/row.Cells[names[0]].Median), "#9aa5b1"
		if strings.HasPrefix(name, "eoib") {
			colour = "#1f6feb"
		}
		text(left-10, y+16, `text-anchor="end"`, cmp.Or(titles[name], name))
		fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"22\" fill=\"%s\"/>\n", left, y, length, colour)
		text(left+length+6, y+16, `font-weight="bold"`, figure(row.Cells[name].Median))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes(), nil
}

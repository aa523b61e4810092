package ethport

import (
	"testing"

	"eoib/eth"
)

// Any program may give an interface an alternative name.
func FuzzMark(f *testing.F) {
	for _, m := range []mark{{}, {made: true}, {made: true, mac: eth.MAC{2, 0, 0, 0, 0xAB, 1}}} {
		if got, ok := parseMark(m.newName()); !ok || got != m {
			f.Fatalf("%+v came back as %+v", m, got)
		}
		f.Add(m.newName())
	}
	f.Fuzz(func(t *testing.T, name string) {
		m, ok := parseMark(name)
		if again, _ := parseMark(m.newName()); again != m || !ok && m != (mark{}) {
			t.Fatalf("%q gives %+v, %v, which comes back as %+v", name, m, ok, again)
		}
	})
}

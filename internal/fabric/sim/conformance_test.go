package sim

import (
	"fmt"
	"testing"

	"eoib/ib"
	"eoib/internal/fabric"
	"eoib/internal/fabric/fabrictest"
)

func TestConformance(t *testing.T) {
	for name, c := range map[string]struct {
		mtus      [2]ib.MTU
		sharedLID bool
	}{
		"default":           {},
		"mixed MTUs":        {mtus: [2]ib.MTU{ib.MTU2048, ib.MTU1024}},
		"virtual functions": {sharedLID: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s, err := OpenSubnet(dir)
			must(t, err)
			if c.sharedLID {
				for _, node := range []string{"0", "1"} {
					must(t, s.SetLID(node, 8, 2))
					must(t, s.SetNeedsGRH(node, true))
				}
			}
			must(t, s.Close())
			fabrictest.Run(t, func(t *testing.T, node int) fabric.Port {
				p, err := Open(Options{Dir: dir, Node: fmt.Sprint(node), MTU: c.mtus[node]})
				must(t, err)
				return p
			})
		})
	}
}

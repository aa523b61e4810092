package ctrlproto

import "testing"

func TestAChangeKnowsItsSizeOnTheWire(t *testing.T) {
	for _, m := range largest(t) {
		if m, ok := m.(*update); ok {
			for _, c := range m.changes {
				var w wire
				w.change(&c)
				if c.size() != len(w.buf) {
					t.Errorf("operation %d takes %d bytes, and says %d", c.operation, len(w.buf), c.size())
				}
			}
		}
	}
}

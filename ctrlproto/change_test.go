package ctrlproto

import (
	"testing"

	"eoib/mactable"
)

func TestAChangeKnowsItsSizeOnTheWire(t *testing.T) {
	for operation := range removeEntry + 2 {
		c, w := change{operation: operation, member: &mactable.Member{Host: "node1"}}, wire{}
		w.change(&c)
		if c.size() != len(w.buf) {
			t.Errorf("operation %d takes %d bytes, and says %d", operation, len(w.buf), c.size())
		}
	}
}

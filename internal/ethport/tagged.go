package ethport

import (
	"golang.org/x/sys/unix"

	"eoib/eth"
)

// noteRefusal counts a frame that the kernel found too long only because of its tags. It
// lets a packet socket exceed the MTU by one tag, and that must be of 802.1Q.
func (s *shared) noteRefusal(errno unix.Errno, f eth.Frame) {
	if errno == unix.EMSGSIZE && len(f) <= f.Room(eth.MTU(s.mtu.Load())) && f.IsTagged() {
		s.tagged.Add(1)
	}
}
